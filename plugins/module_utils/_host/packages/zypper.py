"""zypper. The lock is its own, by name."""

from __future__ import annotations

import platform
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from xml.etree import ElementTree

from ..base import HostError, last_lines, read_text
from ..commands import Done, attempt, run
from ..files import File
from .base import Manager, Package, Repository, Stage, Transaction, place_of, urls_by_id

_LOCKS, _CONFIG = Path("/etc/zypp/locks"), Path("/etc/zypp/zypp.conf")
_FLAGS = {Stage.TRY: ["--dry-run"], Stage.DOWNLOAD: ["--download-only"], Stage.APPLY: []}
# Success, with the news that a reboot or a restart is due, or that some other repository was skipped.
_FINE = (0, 102, 103, 106)
_NAME = r"(?m)^solvable_name: *(\S+)"


class Zypper(Manager):
    repository_directory, repository_suffix = Path("/etc/zypp/repos.d"), ".repo"

    def _entry(self, repository: Repository, key: Path) -> str:
        name, url = repository.name, repository.url
        return f"[{name}]\nname={name}\nbaseurl={url}\nenabled=1\nautorefresh=1\ngpgcheck=1\ngpgkey=file://{key}\n"

    def _refresh(self, unlocked: Collection[str]) -> None:
        locks = self.scratch / "locks"
        stanzas = re.split(r"\n\s*\n", read_text(_LOCKS) or "")
        kept = [stanza for stanza in stanzas if not set(re.findall(_NAME, stanza)) & set(unlocked)]
        File(locks, "\n\n".join(kept) + "\n").write()
        config = re.sub(r"(?m)^locksfile\.path.*", "", read_text(_CONFIG) or "")
        File(self.scratch / "zypp.conf", f"{config}\n[main]\nlocksfile.path = {locks}\n").write()
        done = self._call("refresh", is_trial=True)
        self.complaint = _complaint(done) if done.status else ""

    def offers(self, names: Collection[str]) -> list[Package]:
        places = {}
        for path in (self.scratch / "repositories").glob("*.repo"):
            text = read_text(path) or ""
            # A search gives a repository's name, and not its id.
            titles = re.findall(r"(?m)^name\s*=\s*(.*?)\s*$", text)
            places.update(
                {key: place_of(urls[0]) for one, urls in urls_by_id(text).items() if urls for key in (one, *titles)}
            )
        done = self._call(
            "--no-refresh", "search", "--details", "--match-exact", "--type=package", *names, is_trial=True
        )
        return [
            Package(row["name"], row["edition"], places.get(row["repository"], row["repository"]))
            for row in (element.attrib for element in _parsed(done).iter("solvable"))
            if row["name"] in names and row["arch"] in (platform.machine(), "noarch")
            if not row["repository"].startswith("(")
        ]

    def transact(self, transaction: Transaction, stage: Stage, prefer: Package | None = None) -> list[str]:
        if stage != Stage.TRY:
            for repository in self.added:
                run("rpm", "--import", str(self.files_of(repository, self.scratch)[0].path))
        done = self._call(
            *("install", "--auto-agree-with-licenses", "--no-recommends", "--oldpackage", "--force-resolution"),
            *(*_FLAGS[stage], "--"),
            *(f"{package.name}={package.version}" for package in transaction.install),
            *(f"!{name}" for name in transaction.remove),
            is_trial=stage == Stage.TRY,
        )
        if done.status not in _FINE:
            raise HostError(f"zypper failed:{_complaint(done)}")
        return [element.attrib["name"] for element in _parsed(done).iterfind(".//to-remove/solvable")]

    def locked_names(self) -> set[str]:
        return set(re.findall(_NAME, read_text(_LOCKS) or ""))

    def is_locked(self, packages: Sequence[Package], among: Collection[str], leader: Package | None) -> bool:
        return self.locked_names() & set(among) == {package.name for package in packages}

    def lock(self, packages: Sequence[Package], among: Collection[str], leader: Package | None) -> None:
        wanted, held = {package.name for package in packages}, self.locked_names() & set(among)
        for verb, names in (("addlock", wanted - held), ("removelock", held - wanted)):
            if names:
                run("zypper", "--non-interactive", verb, *sorted(names))

    def _call(self, *arguments: str, is_trial: bool) -> Done:
        """Checking a new signature means storing its key. So a trial checks none, and has a cache of its own."""
        options = ["--non-interactive", "--xmlout", "--reposd-dir", str(self.scratch / "repositories")]
        options += ["--no-gpg-checks", "--cache-dir", str(self.scratch / "cache")] if is_trial else []
        env = {"ZYPP_CONF": str(self.scratch / "zypp.conf"), "ZYPP_LOCK_TIMEOUT": "600"}
        return attempt("zypper", *options, *arguments, env=env)


def _parsed(done: Done) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(done.out)
    except ElementTree.ParseError:
        return ElementTree.Element("stream")


def _complaint(done: Done) -> str:
    texts = [one.text or "" for one in _parsed(done).iter() if one.get("type") == "error" or one.tag == "description"]
    return last_lines(line for text in texts for line in text.splitlines()) or done.complaint
