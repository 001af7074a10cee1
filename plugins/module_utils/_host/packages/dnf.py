"""dnf 4. The lock is its versionlock plugin's."""

from __future__ import annotations

import platform
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from ..base import HostError, read_text
from ..commands import Done, attempt
from ..files import File
from .base import Manager, Package, Repository, Stage, Transaction, place_of, urls_by_id

LOCK_TOOL = "python3-dnf-plugin-versionlock"
_PLUGINS = Path("/etc/dnf/plugins")
_FLAGS = {Stage.TRY: ["--assumeno"], Stage.DOWNLOAD: ["--assumeyes", "--downloadonly"], Stage.APPLY: ["--assumeyes"]}


class Dnf(Manager):
    repository_directory, repository_suffix = Path("/etc/yum.repos.d"), ".repo"

    def _entry(self, repository: Repository, key: Path) -> str:
        only = f"includepkgs={repository.only}\n" if repository.only else ""
        name, url = repository.name, repository.url
        check = "gpgcheck=1" if repository.signs_packages else "gpgcheck=0\nrepo_gpgcheck=1"
        return f"[{name}]\nname={name}\nbaseurl={url}\nenabled=1\n{check}\ngpgkey=file://{key}\n{only}"

    def _refresh(self, unlocked: Collection[str]) -> None:
        plugins, locks = self._copy(_PLUGINS, "plugins"), self.scratch / "versionlock.list"
        File(locks, _without(unlocked)).write()
        File(plugins / "versionlock.conf", f"[main]\nenabled=1\nlocklist={locks}\n").write()
        # The key for a signed list goes into dnf's cache, and no further.
        done = self._call("--assumeyes", "makecache", "--refresh")
        self.complaint = done.complaint if done.status or "Error" in done.err else ""

    def offers(self, names: Collection[str]) -> list[Package]:
        places = {name: place_of(urls[0]) for name, urls in self._urls().items() if urls}
        form = "offer %{name} %{epoch}:%{version}-%{release} %{repoid}"
        done = self._call("repoquery", f"--arch={platform.machine()},noarch", f"--queryformat={form}", *names)
        rows = re.findall(r"(?m)^offer (\S+) (\S+) (\S+)$", done.out)
        return [Package(name, version, places.get(origin, origin)) for name, version, origin in rows if name in names]

    def transact(self, transaction: Transaction, stage: Stage, prefer: Package | None = None) -> list[str]:
        gone = []
        if transaction.install:
            wanted = (f"{package.name}-{package.version}" for package in transaction.install)
            gone += self._change(stage, "install", "--allowerasing", "--setopt=install_weak_deps=False", *wanted)
        # Before the installation, a removal would seem to take the packages that are being upgraded along.
        if transaction.remove and (stage == Stage.APPLY or (stage == Stage.TRY and not transaction.install)):
            there = {package.name for package in self.installed()}
            if left := [name for name in transaction.remove if name in there]:
                gone += self._change(stage, "remove", "--noautoremove", *left)
        return gone

    def _change(self, stage: Stage, *arguments: str) -> list[str]:
        done = self._call(*_FLAGS[stage], *arguments)
        if done.status and not (stage == Stage.TRY and "Operation aborted" in done.out + done.err):
            raise HostError(f"dnf failed:{done.complaint}")
        tables = re.findall(r"(?m)^Removing.*:\n((?: .*\n)+)", done.out)
        return [name for table in tables for name in re.findall(r"(?m)^ (\S+)", table)]

    def lock_tools(self) -> Sequence[str]:
        return () if (_PLUGINS / "versionlock.conf").exists() else (LOCK_TOOL,)

    def locked_names(self) -> set[str]:
        return set(map(_name_in, _lines())) - {""}

    def is_locked(self, packages: Sequence[Package], among: Collection[str], leader: Package | None) -> bool:
        return {line for line in _lines() if _name_in(line) in among} == set(map(_entry, packages))

    def lock(self, packages: Sequence[Package], among: Collection[str], leader: Package | None) -> None:
        File(_lock_list(), _without(among) + "".join(f"{_entry(package)}\n" for package in packages)).write()

    def _urls(self) -> dict[str, list[str]]:
        texts = (read_text(path) or "" for path in (self.scratch / "repositories").glob("*.repo"))
        return {name: urls for text in texts for name, urls in urls_by_id(text).items()}

    def _call(self, *arguments: str) -> Done:
        options = {
            "reposdir": self.scratch / "repositories",
            "pluginconfpath": self.scratch / "plugins",
            "*.skip_if_unavailable": True,
            # NVIDIA's module streams hide all branches but one. The lock does their job here.
            **{f"{name}.module_hotfixes": True for name in self._urls() if re.search("nvidia|cuda", name)},
        }
        return attempt(
            "dnf", "--color=never", *(f"--setopt={key}={value}" for key, value in options.items()), *arguments
        )


def _lock_list() -> Path:
    chosen = re.search(r"(?m)^locklist\s*=\s*(\S+)", read_text(_PLUGINS / "versionlock.conf") or "")
    return Path(chosen[1]) if chosen else _PLUGINS / "versionlock.list"


def _lines() -> list[str]:
    return (read_text(_lock_list()) or "").splitlines()


def _entry(package: Package) -> str:
    return f"{package.name}-{package.version}.*"


def _name_in(line: str) -> str:
    found = re.match(r"(?:\d+:)?([\w+.-]+?)-(?:\d+:)?[^-]+-[^-]+$", line.strip())
    return found[1] if found else ""


def _without(names: Collection[str]) -> str:
    return "".join(f"{line}\n" for line in _lines() if _name_in(line) not in names)
