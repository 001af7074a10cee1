"""This module holds what apt, dnf and zypper have in common."""

from __future__ import annotations

import platform
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ..base import read_text
from ..commands import run
from ..files import File


def upstream_version(version: str) -> str:
    """Return the version without its epoch, the packager's revision, or the kernel that a module was built for."""
    return re.split(r"[-_+~]", re.sub(r"^\d+:", "", version))[0]


def version_key(version: str) -> list[int]:
    """Return a key by which versions sort from old to new."""
    return [int(number) for number in re.findall(r"\d+", re.sub(r"^\d+:", "", version))]


def native_architecture(*, is_rpm: bool) -> str:
    machine = platform.machine()
    return machine if is_rpm else {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)


def normalize_url(url: str) -> str:
    """Return a form of the URL that is the same for all spellings of one address."""
    url = url.replace("$(ARCH)", native_architecture(is_rpm=False)).replace("$basearch", platform.machine())
    return unquote(re.sub(r"^\w+:/*([^/]*@)?", "", url.strip())).rstrip("/")


class Package(NamedTuple):
    name: str
    version: str
    # An available package has the normalized URL of its repository here.
    origin: str = ""
    # A package whose installation was interrupted is not complete.
    is_complete: bool = True

    @property
    def upstream(self) -> str:
        return upstream_version(self.version)

    def __str__(self) -> str:
        return f"{self.name} {self.upstream}"


class Repository(NamedTuple):
    name: str
    url: str
    key: bytes
    # If this names a package, no other package is taken from the repository.
    only_package: str = ""
    # This is false if the key signs only the repository's metadata.
    signs_packages: bool = True


@dataclass(frozen=True)
class Transaction:
    install: Sequence[Package] = ()
    remove: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.install or self.remove)


class PackageManager(ABC):
    """A package manager works on a copy of the host's configuration in `scratch`.

    The copy has our additional repositories and lacks our version lock. So a preflight writes nothing, and the lock on
    the host is never lifted. The roles install and remove packages with Ansible's own modules.
    """

    name: str
    is_rpm = True
    repository_directory: Path
    repository_suffix: str
    key_directory = Path("/etc/pki/rpm-gpg")

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.added: list[Repository] = []
        self.refresh_errors = ""

    def installed(self) -> list[Package]:
        rows = run("rpm", "--query", "--all", "--queryformat", r"%{NAME} %{EPOCHNUM}:%{VERSION}-%{RELEASE}\n")
        return [Package(name, version) for name, version in map(str.split, rows.splitlines())]

    def repository_paths(self, name: str) -> list[Path]:
        return [self.repository_directory / f"{name}{self.repository_suffix}", self.key_directory / f"{name}.asc"]

    def is_configured(self, url: str, own_name: str) -> bool:
        """Return whether a repository other than `own_name` has this URL.

        A second entry for one URL, with another key, would break apt.
        """
        own_path = self.repository_paths(own_name)[0]
        texts = (read_text(path) or "" for path in self._repository_files() if path != own_path)
        return normalize_url(url) in {
            normalize_url(configured_url) for text in texts for configured_url in self._enabled_urls(text)
        }

    def load_repositories(self, repositories: Sequence[Repository], unlocked: Collection[str]) -> None:
        """Add the repositories to the copy, and fetch the metadata.

        A repository that fails must not stop the others, so its error is only stored in `refresh_errors`.
        """
        self.added = list(repositories)
        copy = self._copy_to_scratch(self.repository_directory, "repositories")
        for repository in repositories:
            entry, key = (path.name for path in self.repository_paths(repository.name))
            File(self.scratch / key, repository.key).write()
            File(copy / entry, self._repository_entry(repository, self.scratch / key), 0o600).write()
        self._copy_settings(unlocked)
        self._refresh()

    def download(self, transaction: Transaction, unlocked: Collection[str], prefer: Package | None) -> None:
        """Fetch the packages from the host's repositories into its cache, and leave the copy for their installation."""
        self._copy_to_scratch(self.repository_directory, "repositories")
        self._copy_settings(unlocked)
        self._download(transaction, prefer)

    def spec(self, package: Package) -> str:
        """Return how the package manager's command line names this version of the package."""
        return f"{package.name}={package.version}"

    def _copy_to_scratch(self, directory: Path, name: str) -> Path:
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
    def _repository_entry(self, repository: Repository, key: Path) -> str: ...

    @abstractmethod
    def _copy_settings(self, unlocked: Collection[str]) -> None: ...

    @abstractmethod
    def _refresh(self) -> None: ...

    @abstractmethod
    def _download(self, transaction: Transaction, prefer: Package | None) -> None: ...

    @abstractmethod
    def available_packages(self, names: Collection[str]) -> list[Package]:
        """Return every available version of the named packages."""

    @abstractmethod
    def simulate(self, transaction: Transaction, prefer: Package | None = None) -> Transaction:
        """Return all that the transaction would install and remove. Raise HostError if it cannot be done.

        Dependencies are installed at the version of `prefer`, if they are available at that version.
        """

    @abstractmethod
    def is_locked(self, packages: Sequence[Package], managed_names: Collection[str], reference: Package | None) -> bool:
        """Return whether `packages` are locked, and no other package of `managed_names` is.

        `reference` is a package that has the driver's version.
        """

    @abstractmethod
    def lock(self, packages: Sequence[Package], managed_names: Collection[str], reference: Package | None) -> None: ...

    @abstractmethod
    def locked_names(self) -> set[str]: ...

    def move_lock(self, transaction: Transaction, reference: Package | None) -> None:  # noqa: B027
        """Let the transaction through the lock, where the copied configuration does not do that."""

    def lock_tools(self) -> Sequence[str]:
        """Return the missing packages without which a lock has no effect."""
        return ()


def urls_by_id(text: str) -> Mapping[str, list[str]]:
    """Return the URLs of each enabled repository in the text of a .repo file."""
    sections = re.split(r"(?m)^\[(.+)\][ \t\r]*$", text)[1:]
    return {
        name: re.findall(r"(?m)^baseurl\s*=\s*(\S+)", body)
        for name, body in zip(sections[::2], sections[1::2])
        if not re.search(r"(?mi)^enabled\s*=\s*(0|false|no|off)", body)
    }
