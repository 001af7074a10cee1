"""This module adds the repositories that a role installs from, and plans the steps of a package transaction."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from http.client import HTTPException
from urllib.parse import unquote, urlsplit

from ansible.module_utils.urls import open_url

from ..base import HostError, read_text, truncate_list
from ..files import File
from ..packages.base import Package, PackageManager, Repository, Stage, Transaction
from .catalogue import is_nvidia_package
from .plan import Disruption, Step, write_steps

_MAX_KEY_BYTES, _FETCH_TIMEOUT = 1 << 20, 30


def repositories_to_add(
    manager: PackageManager, name: str, url: str, key_url: str, only_package: str = ""
) -> list[Repository]:
    """Return the repository with its key, or nothing if the host already has that URL, with whatever key."""
    return [] if manager.is_configured(url, name) else [Repository(name, url, _fetch_key(key_url), only_package)]


def has_moved(manager: PackageManager, name: str, url: str) -> bool:
    """Return whether our repository file exists and has another URL."""
    entry = read_text(manager.repository_paths(name)[0])
    return entry is not None and f"{url}/" not in f"{entry}\n".replace("\n", "/\n")


def add_steps(manager: PackageManager) -> list[Step]:
    return write_steps(file for repository in manager.added for file in manager.files_of(repository))


def remove_steps(manager: PackageManager, *names: str) -> list[Step]:
    return write_steps(File(path, None, show_diff=False) for name in names for path in manager.repository_paths(name))


def transaction_steps(
    manager: PackageManager, transaction: Transaction, disruption: Disruption, prefer: Package | None = None
) -> tuple[list[Step], list[Step]]:
    """Return the download steps, which can run before anything is stopped, and the steps that change packages.

    Raise HostError if a dry run fails, or would remove a package that is not NVIDIA's.
    """
    if not transaction:
        return [], []
    run_stage: Callable[[Stage], list[str]] = partial(manager.transact, transaction, prefer=prefer)
    removed = sorted({*transaction.remove, *run_stage(Stage.DRY_RUN)})
    if unrelated := [name for name in removed if not is_nvidia_package(name) and name not in transaction.remove]:
        raise HostError(
            f"The package manager would also remove {truncate_list(unrelated)}. Remove or upgrade that first."
        )
    download, actions = [], []
    if transaction.install:
        download.append(Step("download the packages", partial(run_stage, Stage.DOWNLOAD)))
        actions.append(f"install {truncate_list(transaction.install, 20)}")
    if removed:
        actions.append(f"remove {truncate_list(removed, 20)}")
    return download, [Step(", and ".join(actions), partial(run_stage, Stage.APPLY), disruption)]


def error_with_refresh_errors(manager: PackageManager, message: str) -> HostError:
    """Return an error with the message, followed by any errors from refreshing the repositories."""
    cause = f"\nNot every repository could be read:{manager.refresh_errors}" if manager.refresh_errors else ""
    return HostError(f"{message}{cause}")


def _fetch_key(url: str) -> bytes:
    parts = urlsplit(url)
    login = {"url_username": unquote(parts.username or ""), "url_password": unquote(parts.password or "")}
    options = {**login, "force_basic_auth": True} if parts.username else {}
    try:
        url_without_login = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        key = bytes(open_url(url_without_login, timeout=_FETCH_TIMEOUT, **options).read(_MAX_KEY_BYTES))
    except (OSError, HTTPException, ValueError) as error:
        raise HostError(f"The repository's key cannot be fetched from {url}: {error}.") from error
    if b"BEGIN PGP PUBLIC KEY BLOCK" not in key:
        raise HostError(f"{url} is not an ASCII-armored public key.")
    return key
