"""A repository that a role takes packages from, and the steps that get them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from http.client import HTTPException
from urllib.parse import unquote, urlsplit

from ansible.module_utils.urls import open_url

from ..base import HostError, listed, read_text
from ..files import File
from ..packages.base import Manager, Package, Repository, Stage, Transaction
from .catalogue import is_nvidias
from .plan import Harm, Step, writing

_LONGEST_KEY, _SECONDS = 1 << 20, 30


def to_add(manager: Manager, name: str, url: str, key_url: str, only: str = "") -> list[Repository]:
    """Nothing where the host has the repository already, whatever key that entry names."""
    return [] if manager.is_configured(url, name) else [Repository(name, url, _fetch_key(key_url), only)]


def has_moved(manager: Manager, name: str, url: str) -> bool:
    entry = read_text(manager.repository_paths(name)[0])
    return entry is not None and f"{url}/" not in f"{entry}\n".replace("\n", "/\n")


def storing(manager: Manager) -> list[Step]:
    return writing(file for repository in manager.added for file in manager.files_of(repository))


def forgetting(manager: Manager, *names: str) -> list[Step]:
    return writing(File(path, None, is_shown=False) for name in names for path in manager.repository_paths(name))


def transacting(
    manager: Manager, transaction: Transaction, harm: Harm, prefer: Package | None = None
) -> tuple[list[Step], list[Step]]:
    """The download, which can come before anything is stopped, and the change. Raises if it would not work."""
    if not transaction:
        return [], []
    stage: Callable[[Stage], list[str]] = partial(manager.transact, transaction, prefer=prefer)
    gone = sorted({*transaction.remove, *stage(Stage.TRY)})
    if others := [name for name in gone if not is_nvidias(name) and name not in transaction.remove]:
        raise HostError(f"The package manager would also remove {listed(others)}. Remove or upgrade that first.")
    parts = [f"install {listed(transaction.install, 20)}"] * bool(transaction.install)
    parts += [f"remove {listed(gone, 20)}"] * bool(gone)
    download = [Step("download the packages", partial(stage, Stage.DOWNLOAD))] * bool(transaction.install)
    return download, [Step(", and ".join(parts), partial(stage, Stage.APPLY), harm)]


def with_complaint(manager: Manager, finding: str) -> HostError:
    cause = f"\nNot every repository could be read:{manager.complaint}" if manager.complaint else ""
    return HostError(f"{finding}{cause}")


def _fetch_key(url: str) -> bytes:
    parts = urlsplit(url)
    login = {"url_username": unquote(parts.username or ""), "url_password": unquote(parts.password or "")}
    options = {**login, "force_basic_auth": True} if parts.username else {}
    try:
        plain = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        key = bytes(open_url(plain, timeout=_SECONDS, **options).read(_LONGEST_KEY))
    except (OSError, HTTPException, ValueError) as error:
        raise HostError(f"The repository's key cannot be fetched from {url}: {error}.") from error
    if b"BEGIN PGP PUBLIC KEY BLOCK" not in key:
        raise HostError(f"{url} is not a public key in ASCII armour.")
    return key
