"""What apt, dnf and zypper have in common."""

from __future__ import annotations

import platform
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ..base import read_text
from ..commands import run
from ..files import HEADER, File


def upstream(version: str) -> str:
    """Without the epoch, the packager's revision, or the kernel that a module was built for."""
    return re.split(r"[-_+~]", re.sub(r"^\d+:", "", version))[0]


def in_order(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", re.sub(r"^\d+:", "", version))]


def native_architecture(*, is_rpm: bool) -> str:
    machine = platform.machine()
    return machine if is_rpm else {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)


def place_of(url: str) -> str:
    """Equal for the spellings of one address."""
    url = url.replace("$(ARCH)", native_architecture(is_rpm=False)).replace("$basearch", platform.machine())
    return unquote(re.sub(r"^\w+:/*([^/]*@)?", "", url.strip())).rstrip("/")


class Package(NamedTuple):
    name: str
    version: str
    # Of one on offer, the `place_of` its repository.
    place: str = ""
    # False for one whose installation was cut short.
    is_whole: bool = True

    @property
    def upstream(self) -> str:
        return upstream(self.version)

    def __str__(self) -> str:
        return f"{self.name} {self.upstream}"


class Repository(NamedTuple):
    name: str
    url: str
    key: bytes
    # If given, no other package is taken from it.
    only: str = ""
    # False where the key vouches only for the list of packages.
    signs_packages: bool = True


@dataclass(frozen=True)
class Transaction:
    install: Sequence[Package] = ()
    remove: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.install or self.remove)


class Stage(Enum):
    TRY = "try"
    DOWNLOAD = "download"
    APPLY = "apply"


class Manager(ABC):
    """It works on a copy of the host's settings in `scratch`, with further repositories and without our lock.

    So a preview writes nothing, and the lock is never lifted.
    """

    is_rpm = True
    repository_directory: Path
    repository_suffix: str
    key_directory = Path("/etc/pki/rpm-gpg")

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.added: list[Repository] = []
        self.complaint = ""

    def installed(self) -> list[Package]:
        rows = run("rpm", "--query", "--all", "--queryformat", r"%{NAME} %{EPOCHNUM}:%{VERSION}-%{RELEASE}\n")
        return [Package(name, version) for name, version in map(str.split, rows.splitlines())]

    def repository_paths(self, name: str) -> list[Path]:
        return [self.repository_directory / f"{name}{self.repository_suffix}", self.key_directory / f"{name}.asc"]

    def files_of(self, repository: Repository, key_directory: Path | None = None) -> list[File]:
        path, key = self.repository_paths(repository.name)
        key = key_directory / key.name if key_directory else key
        has_password = "@" in repository.url
        return [
            File(key, repository.key, is_shown=False),
            File(path, HEADER + self._entry(repository, key), 0o600 if has_password else 0o644, not has_password),
        ]

    def is_configured(self, url: str, but_for: str) -> bool:
        """By somebody else. A second entry for one address, with another key, would break apt."""
        ours = self.repository_paths(but_for)[0]
        texts = (read_text(path) or "" for path in self._repository_files() if path != ours)
        return place_of(url) in {place_of(found) for text in texts for found in self._enabled_urls(text)}

    def open(self, repositories: Sequence[Repository], unlocked: Collection[str]) -> None:
        """Fetches the lists. One repository that fails must not stop the others, so it only leaves a `complaint`."""
        self.added = list(repositories)
        copy = self._copy(self.repository_directory, "repositories")
        for repository in repositories:
            key, entry = self.files_of(repository, self.scratch)
            key.write()
            entry._replace(path=copy / entry.path.name).write()
        self._refresh(unlocked)

    def _copy(self, directory: Path, name: str) -> Path:
        copy = self.scratch / name
        copy.mkdir(mode=0o755, exist_ok=True)
        for path in directory.glob("*"):
            if path.is_file():
                shutil.copy2(path, copy)
        return copy

    def _repository_files(self) -> Iterable[Path]:
        return self.repository_directory.glob(f"*{self.repository_suffix}")

    def _enabled_urls(self, text: str) -> list[str]:
        return [url for urls in urls_by_id(text).values() for url in urls]

    @abstractmethod
    def _entry(self, repository: Repository, key: Path) -> str: ...

    @abstractmethod
    def _refresh(self, unlocked: Collection[str]) -> None: ...

    @abstractmethod
    def offers(self, names: Collection[str]) -> list[Package]:
        """Every version of each."""

    @abstractmethod
    def transact(self, transaction: Transaction, stage: Stage, prefer: Package | None = None) -> list[str]:
        """The packages that go. Dependencies are taken at the version of `prefer`, where they have it."""

    @abstractmethod
    def is_locked(self, packages: Sequence[Package], among: Collection[str], leader: Package | None) -> bool:
        """Whether of the names `among`, exactly `packages` are locked. `leader` has the driver's version."""

    @abstractmethod
    def lock(self, packages: Sequence[Package], among: Collection[str], leader: Package | None) -> None: ...

    @abstractmethod
    def locked_names(self) -> set[str]: ...

    def lock_tools(self) -> Sequence[str]:
        """Packages without which a lock has no effect."""
        return ()


def urls_by_id(text: str) -> Mapping[str, list[str]]:
    """The enabled repositories of a .repo file."""
    sections = re.split(r"(?m)^\[(.+)\][ \t\r]*$", text)[1:]
    return {
        name: re.findall(r"(?m)^baseurl\s*=\s*(\S+)", body)
        for name, body in zip(sections[::2], sections[1::2])
        if not re.search(r"(?mi)^enabled\s*=\s*(0|false|no|off)", body)
    }
