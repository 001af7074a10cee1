"""This module drives dnf 4, and locks packages with its versionlock plugin."""

from __future__ import annotations

import platform
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from ..base import HostError, read_text
from ..commands import CommandResult, try_run
from ..files import File
from .base import Package, PackageManager, Repository, Stage, Transaction, normalize_url, urls_by_id

LOCK_TOOL = "python3-dnf-plugin-versionlock"
_PLUGINS = Path("/etc/dnf/plugins")
_FLAGS = {
    Stage.DRY_RUN: ["--assumeno"],
    Stage.DOWNLOAD: ["--assumeyes", "--downloadonly"],
    Stage.APPLY: ["--assumeyes"],
}


class Dnf(PackageManager):
    repository_directory, repository_suffix = Path("/etc/yum.repos.d"), ".repo"

    def _repository_entry(self, repository: Repository, key: Path) -> str:
        only = f"includepkgs={repository.only_package}\n" if repository.only_package else ""
        name, url = repository.name, repository.url
        check = "gpgcheck=1" if repository.signs_packages else "gpgcheck=0\nrepo_gpgcheck=1"
        return f"[{name}]\nname={name}\nbaseurl={url}\nenabled=1\n{check}\ngpgkey=file://{key}\n{only}"

    def _refresh(self, unlocked: Collection[str]) -> None:
        plugins, locks = self._copy_to_scratch(_PLUGINS, "plugins"), self.scratch / "versionlock.list"
        File(locks, _lock_list_without(unlocked)).write()
        File(plugins / "versionlock.conf", f"[main]\nenabled=1\nlocklist={locks}\n").write()
        # The key of signed metadata is imported only into dnf's cache.
        result = self._call("--assumeyes", "makecache", "--refresh")
        self.refresh_errors = result.output_tail if result.returncode or "Error" in result.stderr else ""

    def available_packages(self, names: Collection[str]) -> list[Package]:
        origins = {name: normalize_url(urls[0]) for name, urls in self._urls().items() if urls}
        query_format = "offer %{name} %{epoch}:%{version}-%{release} %{repoid}"
        result = self._call("repoquery", f"--arch={platform.machine()},noarch", f"--queryformat={query_format}", *names)
        rows = re.findall(r"(?m)^offer (\S+) (\S+) (\S+)$", result.stdout)
        return [
            Package(name, version, origins.get(repository_id, repository_id))
            for name, version, repository_id in rows
            if name in names
        ]

    def transact(self, transaction: Transaction, stage: Stage, prefer: Package | None = None) -> list[str]:
        removed = []
        if transaction.install:
            wanted = (f"{package.name}-{package.version}" for package in transaction.install)
            removed += self._run_transaction(
                stage, "install", "--allowerasing", "--setopt=install_weak_deps=False", *wanted
            )
        # A dry run of the removal, before the installation, would also list the packages that are being upgraded.
        if transaction.remove and (stage == Stage.APPLY or (stage == Stage.DRY_RUN and not transaction.install)):
            installed_names = {package.name for package in self.installed()}
            if still_installed := [name for name in transaction.remove if name in installed_names]:
                removed += self._run_transaction(stage, "remove", "--noautoremove", *still_installed)
        return removed

    def _run_transaction(self, stage: Stage, *arguments: str) -> list[str]:
        result = self._call(*_FLAGS[stage], *arguments)
        if result.returncode and not (stage == Stage.DRY_RUN and "Operation aborted" in result.stdout + result.stderr):
            raise HostError(f"dnf failed:{result.output_tail}")
        tables = re.findall(r"(?m)^Removing.*:\n((?: .*\n)+)", result.stdout)
        return [name for table in tables for name in re.findall(r"(?m)^ (\S+)", table)]

    def lock_tools(self) -> Sequence[str]:
        return () if (_PLUGINS / "versionlock.conf").exists() else (LOCK_TOOL,)

    def locked_names(self) -> set[str]:
        return set(map(_locked_name, _lock_lines())) - {""}

    def is_locked(self, packages: Sequence[Package], managed_names: Collection[str], reference: Package | None) -> bool:
        entries = {line for line in _lock_lines() if _locked_name(line) in managed_names}
        return entries == {_lock_entry(package) for package in packages}

    def lock(self, packages: Sequence[Package], managed_names: Collection[str], reference: Package | None) -> None:
        entries = "".join(f"{_lock_entry(package)}\n" for package in packages)
        File(_lock_list(), _lock_list_without(managed_names) + entries).write()

    def _urls(self) -> dict[str, list[str]]:
        texts = (read_text(path) or "" for path in (self.scratch / "repositories").glob("*.repo"))
        return {name: urls for text in texts for name, urls in urls_by_id(text).items()}

    def _call(self, *arguments: str) -> CommandResult:
        options = {
            "reposdir": self.scratch / "repositories",
            "pluginconfpath": self.scratch / "plugins",
            "*.skip_if_unavailable": True,
            # NVIDIA's module streams would hide all branches but one. Our version lock makes them unnecessary.
            **{f"{name}.module_hotfixes": True for name in self._urls() if re.search("nvidia|cuda", name)},
        }
        return try_run(
            "dnf", "--color=never", *(f"--setopt={key}={value}" for key, value in options.items()), *arguments
        )


def _lock_list() -> Path:
    configured = re.search(r"(?m)^locklist\s*=\s*(\S+)", read_text(_PLUGINS / "versionlock.conf") or "")
    return Path(configured[1]) if configured else _PLUGINS / "versionlock.list"


def _lock_lines() -> list[str]:
    return (read_text(_lock_list()) or "").splitlines()


def _lock_entry(package: Package) -> str:
    return f"{package.name}-{package.version}.*"


def _locked_name(line: str) -> str:
    match = re.match(r"(?:\d+:)?([\w+.-]+?)-(?:\d+:)?[^-]+-[^-]+$", line.strip())
    return match[1] if match else ""


def _lock_list_without(names: Collection[str]) -> str:
    return "".join(f"{line}\n" for line in _lock_lines() if _locked_name(line) not in names)
