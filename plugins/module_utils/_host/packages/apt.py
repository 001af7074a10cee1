"""This module drives apt.

The lock is a hold on each package, and a pin that keeps later dependencies at the driver's version.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ..base import HostError, last_lines
from ..commands import CommandResult, run, try_run
from ..files import HEADER, File
from .base import Package, PackageManager, Repository, Stage, Transaction, normalize_url

# apt takes the first pin that matches, so this one sorts before NVIDIA's own.
_PIN = Path("/etc/apt/preferences.d/00-gpufleet-driver.pref")
_NONINTERACTIVE = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}
_FLAGS = {Stage.DRY_RUN: ["--simulate"], Stage.DOWNLOAD: ["--download-only"], Stage.APPLY: []}


class Apt(PackageManager):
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

    def _repository_entry(self, repository: Repository, key: Path) -> str:
        return f"deb [signed-by={key}] {repository.url}/ /\n"

    def _repository_files(self) -> Iterable[Path]:
        directory = self.repository_directory
        return [directory.parent / "sources.list", *directory.glob("*.list"), *directory.glob("*.sources")]

    def _enabled_urls(self, text: str) -> list[str]:
        stanzas = [stanza for stanza in re.split(r"\n\s*\n", text) if not re.search(r"(?mi)^Enabled:\s*no", stanza)]
        lines = [
            line for stanza in stanzas for line in re.findall(r"(?mi)^\s*(?:deb\s+(?:\[.*?\])?|URIs:)(.*)", stanza)
        ]
        return [word for line in lines for word in line.split() if ":/" in word]

    def _refresh(self, unlocked: Collection[str]) -> None:
        (self._copy_to_scratch(Path("/var/lib/apt/lists"), "lists") / "partial").mkdir(exist_ok=True)
        (self._copy_to_scratch(_PIN.parent, "preferences") / _PIN.name).unlink(missing_ok=True)
        result = self._call("apt-get", "update")
        self.refresh_errors = (
            last_lines(result.stderr.splitlines()) if re.search(r"(?m)^(E:|W: Failed)", result.stderr) else ""
        )

    def available_packages(self, names: Collection[str]) -> list[Package]:
        rows = re.findall(
            r"(?m)^ *(\S+) \| +(\S+) \| (\S+) .*Packages$", self._call("apt-cache", "madison", *names).stdout
        )
        return [Package(name, version, normalize_url(url)) for name, version, url in rows if name in names]

    def transact(self, transaction: Transaction, stage: Stage, prefer: Package | None = None) -> list[str]:
        _pin(prefer)._replace(path=self.scratch / "preferences" / _PIN.name).write()
        if stage == Stage.APPLY and prefer:
            # Installing a package releases its hold. If the run died then, the old pin would downgrade some packages.
            _pin(prefer).write()
        if stage == Stage.APPLY and not all(package.is_complete for package in self.installed()):
            # apt refuses to work after an interrupted installation. Whatever stays broken is about to be replaced.
            try_run("dpkg", "--force-confold", "--configure", "--pending", env=_NONINTERACTIVE)
        result = self._call(
            "apt-get",
            *("install", "--yes", "--no-install-recommends", "--allow-downgrades", "--allow-change-held-packages"),
            *("--purge", "--option=DPkg::Lock::Timeout=600", "--option=DPkg::Options::=--force-confold"),
            *_FLAGS[stage],
            *(f"{package.name}={package.version}" for package in transaction.install),
            *(f"{name}-" for name in transaction.remove),
        )
        if result.returncode and not (stage == Stage.DOWNLOAD and "dpkg was interrupted" in result.stderr):
            raise HostError(f"apt-get failed:{result.output_tail}")
        return re.findall(r"(?m)^(?:Remv|Purg) (\S+)", result.stdout)

    def locked_names(self) -> set[str]:
        rows = map(str.split, run("dpkg", "--get-selections").splitlines())
        native = f":{run('dpkg', '--print-architecture').strip()}"
        return {name.removesuffix(native) for name, selection in rows if selection == "hold"}

    def is_locked(self, packages: Sequence[Package], managed_names: Collection[str], reference: Package | None) -> bool:
        return (
            self.locked_names() & set(managed_names) == {package.name for package in packages}
            and not _pin(reference).differs
        )

    def lock(self, packages: Sequence[Package], managed_names: Collection[str], reference: Package | None) -> None:
        wanted, held = {package.name for package in packages}, self.locked_names() & set(managed_names)
        for verb, names in (("hold", wanted - held), ("unhold", held - wanted)):
            if names:
                run("apt-mark", verb, *sorted(names))
        _pin(reference).write()

    def _call(self, program: str, *arguments: str) -> CommandResult:
        paths = {
            "Dir::Etc::sourceparts": "repositories",
            "Dir::Etc::preferencesparts": "preferences",
            "Dir::State::lists": "lists",
            "Dir::Cache::pkgcache": "packages.bin",
            "Dir::Cache::srcpkgcache": "sources.bin",
        }
        options = [f"--option={key}={self.scratch / name}" for key, name in paths.items()]
        return try_run(program, "--quiet", *options, *arguments, env=_NONINTERACTIVE)


def _pin(reference: Package | None) -> File:
    """Return the pin file for the version of `reference`.

    Ubuntu and NVIDIA both have some packages at the same upstream version. The revision tells them apart.
    """
    if reference is None:
        return File(_PIN, None)
    stanzas = (
        f"Package: *nv* *cuda*\nPin: version {version}\nPin-Priority: {priority}\n"
        for version, priority in ((reference.version, 1002), (f"{reference.upstream}-*", 1001))
    )
    return File(_PIN, HEADER + "\n".join(stanzas))
