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
from .base import Package, PackageManager, Repository, Transaction, normalize_url

# apt takes the first pin that matches, so this one sorts before NVIDIA's own.
_PIN = Path("/etc/apt/preferences.d/00-gpufleet-driver.pref")
_NONINTERACTIVE = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}


class Apt(PackageManager):
    name, is_rpm = "apt", False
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

    def _copy_settings(self, unlocked: Collection[str]) -> None:
        (self._copy_to_scratch(_PIN.parent, "preferences") / _PIN.name).unlink(missing_ok=True)

    def _refresh(self) -> None:
        (self._copy_to_scratch(Path("/var/lib/apt/lists"), "lists") / "partial").mkdir(exist_ok=True)
        result = self._call("apt-get", "update")
        self.refresh_errors = (
            last_lines(result.stderr.splitlines()) if re.search(r"(?m)^(E:|W: Failed)", result.stderr) else ""
        )

    def available_packages(self, names: Collection[str]) -> list[Package]:
        rows = re.findall(
            r"(?m)^ *(\S+) \| +(\S+) \| (\S+) .*Packages$", self._call("apt-cache", "madison", *names).stdout
        )
        return [Package(name, version, normalize_url(url)) for name, version, url in rows if name in names]

    def records(self, names: Collection[str]) -> str:
        """Return the control fields of every installed or available version of the named packages."""
        return self._call("apt-cache", "show", *sorted(names)).stdout

    def simulate(self, transaction: Transaction, prefer: Package | None = None) -> Transaction:
        results = [self._install(transaction, prefer, "--simulate")]
        if transaction.install and transaction.remove:
            # Ansible's module installs first and removes afterwards, so apt decides by itself what has to give way.
            results.append(self._install(Transaction(transaction.install), prefer, "--simulate", "--ignore-hold"))
        for result in results:
            if result.returncode:
                raise HostError(f"apt-get failed:{result.output_tail}")
        output = "".join(result.stdout for result in results)
        installed = dict(re.findall(r"(?m)^Inst (\S+) (?:\[\S+\] )?\((\S+)", output))
        removed = re.findall(r"(?m)^(?:Remv|Purg) (\S+)", output)
        return Transaction([Package(name, version) for name, version in installed.items()], removed)

    def _download(self, transaction: Transaction, prefer: Package | None) -> None:
        # Ansible's module reads the host's own lists, and would fail to update them if any repository is broken.
        try_run("apt-get", "--quiet", "update")
        result = self._install(transaction, prefer, "--download-only")
        if result.returncode and "dpkg was interrupted" not in result.stderr:
            raise HostError(f"apt-get failed:{result.output_tail}")

    def _install(self, transaction: Transaction, prefer: Package | None, *flags: str) -> CommandResult:
        _pin(prefer)._replace(path=self.scratch / "preferences" / _PIN.name).write()
        return self._call(
            "apt-get",
            *("install", "--yes", "--no-install-recommends", "--allow-downgrades", "--allow-change-held-packages"),
            *("--purge", "--option=DPkg::Lock::Timeout=600", *flags),
            *map(self.spec, transaction.install),
            *(f"{name}-" for name in transaction.remove),
        )

    def move_lock(self, transaction: Transaction, reference: Package | None) -> None:
        # Installing a package releases its hold. If the run died then, the old pin would downgrade some packages.
        _pin(reference, transaction.install).write()
        if replaced := self.locked_names() & set(transaction.remove):
            run("apt-mark", "unhold", *sorted(replaced))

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
        has_lists = (self.scratch / "lists").exists()
        options = [
            f"--option={key}={self.scratch / name}" for key, name in paths.items() if name != "lists" or has_lists
        ]
        return try_run(program, "--quiet", *options, *arguments, env=_NONINTERACTIVE)


def _pin(reference: Package | None, exact: Sequence[Package] = ()) -> File:
    """Return the pin file for the version of `reference`.

    Ubuntu and NVIDIA both have some packages at the same upstream version. The revision tells them apart. Ansible's
    module installs only the version that the pins prefer, so a transaction's own packages are pinned exactly.
    """
    if reference is None:
        return File(_PIN, None)
    pins = [(package.name, package.version, 1003) for package in exact]
    pins += [("*nv* *cuda*", reference.version, 1002), ("*nv* *cuda*", f"{reference.upstream}-*", 1001)]
    stanzas = (f"Package: {names}\nPin: version {version}\nPin-Priority: {rank}\n" for names, version, rank in pins)
    return File(_PIN, HEADER + "\n".join(stanzas))
