"""This module drives zypper, and locks packages by name with its own locks."""

from __future__ import annotations

import platform
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from xml.etree import ElementTree

from ..base import HostError, last_lines, read_text
from ..commands import CommandResult, run, try_run
from ..files import File
from .base import Package, PackageManager, Repository, Transaction, normalize_url, urls_by_id

_LOCKS, _CONFIG = Path("/etc/zypp/locks"), Path("/etc/zypp/zypp.conf")
# These codes mean success, perhaps with a pending reboot or restart, or with another repository skipped.
_SUCCESS_CODES = (0, 102, 103, 106)
_NAME = r"(?m)^solvable_name: *(\S+)"


class Zypper(PackageManager):
    name = "zypper"
    repository_directory, repository_suffix = Path("/etc/zypp/repos.d"), ".repo"

    def _repository_entry(self, repository: Repository, key: Path) -> str:
        name, url = repository.name, repository.url
        return f"[{name}]\nname={name}\nbaseurl={url}\nenabled=1\nautorefresh=1\ngpgcheck=1\ngpgkey=file://{key}\n"

    def _copy_settings(self, unlocked: Collection[str]) -> None:
        locks = self.scratch / "locks"
        stanzas = re.split(r"\n\s*\n", read_text(_LOCKS) or "")
        kept = [stanza for stanza in stanzas if not set(re.findall(_NAME, stanza)) & set(unlocked)]
        File(locks, "\n\n".join(kept) + "\n").write()
        config = re.sub(r"(?m)^locksfile\.path.*", "", read_text(_CONFIG) or "")
        File(self.scratch / "zypp.conf", f"{config}\n[main]\nlocksfile.path = {locks}\n").write()

    def _refresh(self) -> None:
        result = self._call("refresh", dry_run=True)
        self.refresh_errors = _error_lines(result) if result.returncode else ""

    def available_packages(self, names: Collection[str]) -> list[Package]:
        origins = {}
        for path in (self.scratch / "repositories").glob("*.repo"):
            text = read_text(path) or ""
            # A search gives a repository's name, and not its id.
            titles = re.findall(r"(?m)^name\s*=\s*(.*?)\s*$", text)
            for repository_id, urls in urls_by_id(text).items():
                if urls:
                    origins.update(dict.fromkeys((repository_id, *titles), normalize_url(urls[0])))
        result = self._call(
            "--no-refresh", "search", "--details", "--match-exact", "--type=package", *names, dry_run=True
        )
        return [
            Package(row["name"], row["edition"], origins.get(row["repository"], row["repository"]))
            for row in (element.attrib for element in _parse_xml(result).iter("solvable"))
            if row["name"] in names and row["arch"] in (platform.machine(), "noarch")
            if not row["repository"].startswith("(")
        ]

    def simulate(self, transaction: Transaction, prefer: Package | None = None) -> Transaction:
        summary = self._install(transaction, dry_run=True)
        installed = [
            Package(element.attrib["name"], element.attrib["edition"])
            for verb in ("install", "upgrade", "downgrade")
            for element in summary.iterfind(f".//to-{verb}/solvable")
        ]
        return Transaction(installed, [element.attrib["name"] for element in summary.iterfind(".//to-remove/solvable")])

    def _download(self, transaction: Transaction, prefer: Package | None) -> None:
        self._install(transaction, dry_run=False)

    def _install(self, transaction: Transaction, *, dry_run: bool) -> ElementTree.Element:
        result = self._call(
            *("install", "--auto-agree-with-licenses", "--no-recommends", "--oldpackage", "--force-resolution"),
            *("--dry-run" if dry_run else "--download-only", "--"),
            *map(self.spec, transaction.install),
            *(f"!{name}" for name in transaction.remove),
            dry_run=dry_run,
        )
        if result.returncode not in _SUCCESS_CODES:
            raise HostError(f"zypper failed:{_error_lines(result)}")
        return _parse_xml(result)

    def locked_names(self) -> set[str]:
        return set(re.findall(_NAME, read_text(_LOCKS) or ""))

    def is_locked(self, packages: Sequence[Package], managed_names: Collection[str], reference: Package | None) -> bool:
        return self.locked_names() & set(managed_names) == {package.name for package in packages}

    def lock(self, packages: Sequence[Package], managed_names: Collection[str], reference: Package | None) -> None:
        wanted, held = {package.name for package in packages}, self.locked_names() & set(managed_names)
        for verb, names in (("addlock", wanted - held), ("removelock", held - wanted)):
            if names:
                run("zypper", "--non-interactive", verb, *sorted(names))

    def _call(self, *arguments: str, dry_run: bool) -> CommandResult:
        """Run zypper on the copied configuration.

        Checking a new signature stores its key on the host. So a dry run checks none, and has a cache of its own.
        """
        options = ["--non-interactive", "--xmlout", "--reposd-dir", str(self.scratch / "repositories")]
        if dry_run:
            options += ["--no-gpg-checks", "--cache-dir", str(self.scratch / "cache")]
        env = {"ZYPP_CONF": str(self.scratch / "zypp.conf"), "ZYPP_LOCK_TIMEOUT": "600"}
        return try_run("zypper", *options, *arguments, env=env)


def _parse_xml(result: CommandResult) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(result.stdout)
    except ElementTree.ParseError:
        return ElementTree.Element("stream")


def _error_lines(result: CommandResult) -> str:
    texts = [
        element.text or ""
        for element in _parse_xml(result).iter()
        if element.get("type") == "error" or element.tag == "description"
    ]
    return last_lines(line for text in texts for line in text.splitlines()) or result.output_tail
