"""This module drives dnf 4, and locks packages with its versionlock plugin."""

from __future__ import annotations

import platform
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from ..base import HostError, read_text
from ..commands import CommandResult, try_run
from ..files import File
from .base import Package, PackageManager, Repository, Transaction, normalize_url, urls_by_id

LOCK_TOOL = "python3-dnf-plugin-versionlock"
_PLUGINS = Path("/etc/dnf/plugins")


class Dnf(PackageManager):
    name = "dnf"
    repository_directory, repository_suffix = Path("/etc/yum.repos.d"), ".repo"

    def _repository_entry(self, repository: Repository, key: Path) -> str:
        only = f"includepkgs={repository.only_package}\n" if repository.only_package else ""
        name, url = repository.name, repository.url
        check = "gpgcheck=1" if repository.signs_packages else "gpgcheck=0\nrepo_gpgcheck=1"
        return f"[{name}]\nname={name}\nbaseurl={url}\nenabled=1\n{check}\ngpgkey=file://{key}\n{only}"

    def _copy_settings(self, unlocked: Collection[str]) -> None:
        plugins, locks = self._copy_to_scratch(_PLUGINS, "plugins"), self.scratch / "versionlock.list"
        File(locks, _lock_list_without(unlocked)).write()
        File(plugins / "versionlock.conf", f"[main]\nenabled=1\nlocklist={locks}\n").write()
        for path in (self.scratch / "repositories").glob("*.repo"):
            text = _with_options(read_text(path) or "", "", "skip_if_unavailable=1")
            # NVIDIA's module streams would hide all branches but one. Our version lock makes them unnecessary.
            File(path, _with_options(text, "nvidia|cuda", "module_hotfixes=1")).write()
        paths = f"reposdir={self.scratch / 'repositories'}\npluginconfpath={plugins}"
        config = _with_options(read_text(Path("/etc/dnf/dnf.conf")) or "[main]", "^main$", paths)
        File(self.scratch / "dnf.conf", config, 0o600).write()

    def _refresh(self) -> None:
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

    def spec(self, package: Package) -> str:
        return f"{package.name}-{package.version}"

    def simulate(self, transaction: Transaction, prefer: Package | None = None) -> Transaction:
        # A dry run of the removal, before the installation, would also list the packages that are being upgraded.
        if transaction.install:
            result = self._install(transaction, "--assumeno")
        else:
            result = self._call("--assumeno", "remove", "--noautoremove", *transaction.remove)
        if result.returncode and "Operation aborted" not in result.stdout + result.stderr:
            raise HostError(f"dnf failed:{result.output_tail}")

        def rows(headings: str) -> list[tuple[str, str]]:
            # dnf breaks the line after a long name.
            tables = re.findall(rf"(?m)^(?:{headings}).*:\n((?: .*\n)+)", result.stdout)
            return [row for table in tables for row in re.findall(r"(?m)^ (\S+)\s+\S+\s+(\S+)", table)]

        installed = [Package(name, version) for name, version in rows("Installing|Upgrading|Downgrading")]
        return Transaction(installed, [name for name, _ in rows("Removing")])

    def _download(self, transaction: Transaction, prefer: Package | None) -> None:
        result = self._install(transaction, "--assumeyes", "--downloadonly")
        if result.returncode:
            raise HostError(f"dnf failed:{result.output_tail}")

    def _install(self, transaction: Transaction, *flags: str) -> CommandResult:
        wanted = map(self.spec, transaction.install)
        return self._call(*flags, "install", "--allowerasing", "--setopt=install_weak_deps=False", *wanted)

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
        return try_run("dnf", "--color=never", f"--config={self.scratch / 'dnf.conf'}", *arguments)


def _with_options(text: str, section_pattern: str, options: str) -> str:
    """Return the text of an INI file with the options at the end of the matching sections, where they win."""

    def extend(section: re.Match[str]) -> str:
        return f"{section[0]}\n{options}\n" if re.search(section_pattern, section[1]) else section[0]

    return re.sub(r"(?ms)^\[([^\n]+?)\].*?(?=^\[|\Z)", extend, text)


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
