"""apt. The lock is a hold on each package, and a pin that keeps later dependencies at the driver's version."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ..base import HostError
from ..commands import Done, attempt, run
from ..files import HEADER, File
from .base import Manager, Package, Repository, Stage, Transaction, place_of

# apt takes the first pin that matches, so this one sorts before NVIDIA's own.
_PIN = Path("/etc/apt/preferences.d/00-gpufleet-driver.pref")
_UNATTENDED = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}
_FLAGS = {Stage.TRY: ["--simulate"], Stage.DOWNLOAD: ["--download-only"], Stage.APPLY: []}


class Apt(Manager):
    is_rpm = False
    repository_directory, repository_suffix = Path("/etc/apt/sources.list.d"), ".list"
    key_directory = Path("/etc/apt/keyrings")

    def installed(self) -> list[Package]:
        rows = run("dpkg-query", "--show", r"--showformat=${db:Status-Status} ${Package} ${Architecture} ${Version}\n")
        native = ("all", run("dpkg", "--print-architecture").strip())
        return [
            Package(name if architecture in native else f"{name}:{architecture}", version, "", state == "installed")
            for state, name, architecture, version in (row for row in map(str.split, rows.splitlines()) if row[3:])
            if state not in ("not-installed", "config-files")
        ]

    def _entry(self, repository: Repository, key: Path) -> str:
        return f"deb [signed-by={key}] {repository.url}/ /\n"

    def _repository_files(self) -> Iterable[Path]:
        directory = self.repository_directory
        return [directory.parent / "sources.list", *directory.glob("*.list"), *directory.glob("*.sources")]

    def _enabled_urls(self, text: str) -> list[str]:
        stanzas = [one for one in re.split(r"\n\s*\n", text) if not re.search(r"(?mi)^Enabled:\s*no", one)]
        lines = [line for one in stanzas for line in re.findall(r"(?mi)^\s*(?:deb\s+(?:\[.*?\])?|URIs:)(.*)", one)]
        return [word for line in lines for word in line.split() if ":/" in word]

    def _refresh(self, unlocked: Collection[str]) -> None:
        (self._copy(Path("/var/lib/apt/lists"), "lists") / "partial").mkdir(exist_ok=True)
        (self._copy(_PIN.parent, "preferences") / _PIN.name).unlink(missing_ok=True)
        done = self._call("apt-get", "update")
        self.complaint = Done(0, "", done.err).complaint if re.search(r"(?m)^(E:|W: Failed)", done.err) else ""

    def offers(self, names: Collection[str]) -> list[Package]:
        rows = re.findall(
            r"(?m)^ *(\S+) \| +(\S+) \| (\S+) .*Packages$", self._call("apt-cache", "madison", *names).out
        )
        return [Package(name, version, place_of(url)) for name, version, url in rows if name in names]

    def transact(self, transaction: Transaction, stage: Stage, prefer: Package | None = None) -> list[str]:
        _pin(prefer)._replace(path=self.scratch / "preferences" / _PIN.name).write()
        if stage == Stage.APPLY and prefer:
            # An installation ends a package's hold. Should the run die then, the old pin would pull some of them back.
            _pin(prefer).write()
        if stage == Stage.APPLY and not all(package.is_whole for package in self.installed()):
            # apt refuses to work after an interruption. What stays broken is about to be replaced.
            attempt("dpkg", "--force-confold", "--configure", "--pending", env=_UNATTENDED)
        done = self._call(
            "apt-get",
            *("install", "--yes", "--no-install-recommends", "--allow-downgrades", "--allow-change-held-packages"),
            *("--purge", "--option=DPkg::Lock::Timeout=600", "--option=DPkg::Options::=--force-confold"),
            *_FLAGS[stage],
            *(f"{package.name}={package.version}" for package in transaction.install),
            *(f"{name}-" for name in transaction.remove),
        )
        if done.status and not (stage == Stage.DOWNLOAD and "dpkg was interrupted" in done.err):
            raise HostError(f"apt-get failed:{done.complaint}")
        return re.findall(r"(?m)^(?:Remv|Purg) (\S+)", done.out)

    def locked_names(self) -> set[str]:
        rows = map(str.split, run("dpkg", "--get-selections").splitlines())
        native = f":{run('dpkg', '--print-architecture').strip()}"
        return {name.removesuffix(native) for name, selection in rows if selection == "hold"}

    def is_locked(self, packages: Sequence[Package], among: Collection[str], leader: Package | None) -> bool:
        return self.locked_names() & set(among) == {one.name for one in packages} and not _pin(leader).differs

    def lock(self, packages: Sequence[Package], among: Collection[str], leader: Package | None) -> None:
        wanted, held = {package.name for package in packages}, self.locked_names() & set(among)
        for verb, names in (("hold", wanted - held), ("unhold", held - wanted)):
            if names:
                run("apt-mark", verb, *sorted(names))
        _pin(leader).write()

    def _call(self, program: str, *arguments: str) -> Done:
        places = {
            "Dir::Etc::sourceparts": "repositories",
            "Dir::Etc::preferencesparts": "preferences",
            "Dir::State::lists": "lists",
            "Dir::Cache::pkgcache": "packages.bin",
            "Dir::Cache::srcpkgcache": "sources.bin",
        }
        options = [f"--option={key}={self.scratch / name}" for key, name in places.items()]
        return attempt(program, "--quiet", *options, *arguments, env=_UNATTENDED)


def _pin(leader: Package | None) -> File:
    """Ubuntu and NVIDIA both offer some names at one version. The leader's revision tells them apart."""
    if leader is None:
        return File(_PIN, None)
    stanzas = (
        f"Package: *nv* *cuda*\nPin: version {version}\nPin-Priority: {priority}\n"
        for version, priority in ((leader.version, 1002), (f"{leader.upstream}-*", 1001))
    )
    return File(_PIN, HEADER + "\n".join(stanzas))
