"""This module plans the repositories that a role installs from, and its package transaction."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from http.client import HTTPException
from urllib.parse import unquote, urlsplit

from ansible.module_utils.urls import open_url

from ..base import HostError, Json, read_text, truncate_list
from ..files import read_bytes
from ..packages.base import Package, PackageManager, Repository, Transaction
from .catalogue import is_nvidia_package
from .matching import newest
from .plan import Host, Plan
from .platforms import KEYS, Platform

_MAX_KEY_BYTES, _FETCH_TIMEOUT = 1 << 20, 30


def repositories_to_add(
    manager: PackageManager, name: str, url: str, key_url: str, only_package: str = ""
) -> list[Repository]:
    """Return the repository with its key, or nothing if the host already has that URL, with whatever key."""
    return [] if manager.is_configured(url, name) else [Repository(name, url, _fetch_key(key_url), only_package)]


def nvidia_repository(
    manager: PackageManager, platform: Platform, name: str, mirror: str, key_url: str
) -> list[Repository]:
    """Return NVIDIA's repository for this system, or its mirror, unless the host has it already."""
    url = mirror or platform.nvidia_repository
    if not url or not (key_url or platform.key_name or manager.is_configured(url, name)):
        raise HostError(
            f"{platform.title} on {platform.machine} is not supported. "
            f"The supported systems are {', '.join(KEYS)}, on x86_64 or arm64. "
            "To try it anyway, set driver_repository and driver_repository_key."
        )
    return repositories_to_add(manager, name, url, key_url or f"{url}/{platform.key_name}")


def lock_tools(manager: PackageManager, available: Sequence[Package]) -> list[Package]:
    """Return the missing packages without which a lock has no effect. Raise HostError if one is not available."""
    tools = []
    for name in manager.lock_tools():
        package = newest(candidate for candidate in available if candidate.name == name)
        if package is None:
            raise HostError(f"{name} is not available, and the driver cannot be locked without it.")
        tools.append(package)
    return tools


def has_moved(manager: PackageManager, name: str, url: str) -> bool:
    """Return whether our repository file exists and has another URL."""
    entry = read_text(manager.repository_paths(name)[0])
    return entry is not None and f"{url}/" not in f"{entry}\n".replace("\n", "/\n")


def plan_repositories(plan: Plan, manager: PackageManager, mirrors: Mapping[str, str]) -> None:
    """Plan to write the repositories that the manager has added to its copy.

    `mirrors` maps the role's options to their URLs. Such a URL can hold a password, so the plan only names its option.
    """
    entries: list[Json] = []
    for repository in manager.added:
        path, key_path = manager.repository_paths(repository.name)
        is_current = path.exists() and not has_moved(manager, repository.name, repository.url)
        if is_current and read_bytes(key_path) == repository.key:
            continue
        plan.write(key_path)
        plan.write(path)
        matching = [option for option, url in mirrors.items() if url and repository.url.startswith(url)]
        mirror = max(matching, key=lambda option: len(mirrors[option]), default="")
        entries.append(
            {
                **repository._asdict(),
                "key": repository.key.decode(errors="replace"),
                "mirror": mirror,
                "url": repository.url.removeprefix(mirrors.get(mirror, "")),
                "path": str(path),
                "key_path": str(key_path),
            }
        )
    # Unlike dnf, zypper does not take a repository's key from its file unasked. A killed run may have left one out.
    keys = [str(manager.repository_paths(repository.name)[1]) for repository in manager.added]
    trusted_keys = keys if manager.name == "zypper" else []
    plan.details.update(repositories=entries, trusted_keys=trusted_keys, package_manager=manager.name)


def plan_temporary_repository(plan: Plan, manager: PackageManager, name: str) -> None:
    """Plan to remove the repository after the transaction, or what a killed run has left of it.

    NVIDIA's repository has drivers too, and the next system upgrade would put one over a driver from elsewhere.
    """
    paths = manager.repository_paths(name)
    if any(repository.name == name for repository in manager.added):
        plan.add(f"remove the repository {name} again")
        plan.files_to_remove += paths
        plan.details["temporary_files"] = list(map(str, paths))
    else:
        plan.remove(*paths)


def simulate(manager: PackageManager, transaction: Transaction, prefer: Package | None = None) -> Transaction:
    """Return all that the transaction would do. Raise HostError if it would remove a package that is not NVIDIA's."""
    if not transaction:
        return transaction
    simulated = manager.simulate(transaction, prefer)
    removed = sorted({*transaction.remove, *simulated.remove})
    if unrelated := [name for name in removed if not is_nvidia_package(name) and name not in transaction.remove]:
        raise HostError(
            f"The package manager would also remove {truncate_list(unrelated)}. Remove or upgrade that first."
        )
    return Transaction(simulated.install, removed)


def plan_transaction(
    plan: Plan,
    host: Host,
    manager: PackageManager,
    transaction: Transaction,
    prefer: Package | None = None,
    unlocked: Collection[str] = (),
) -> None:
    """Plan the transaction, whose removals come from `simulate`. A package's script can reload systemd."""
    plan.details.update(package_manager=manager.name, packages={})
    if not transaction:
        return
    actions = [f"install {truncate_list(transaction.install, 20)}"] if transaction.install else []
    if transaction.remove:
        actions.append(f"remove {truncate_list(transaction.remove, 20)}")
    plan.add(", and ".join(actions), host.daemon_reload_disruption)
    installed = [] if manager.is_rpm else manager.installed()
    plan.details["packages"] = {
        "install": {package.name: package.version for package in transaction.install},
        "specs": [manager.spec(package) for package in transaction.install],
        "remove": list(transaction.remove),
        "prefer": prefer.version if prefer else "",
        "unlocked": sorted(unlocked),
        "was_interrupted": not all(package.is_complete for package in installed),
        "lacks_python_apt": not (manager.is_rpm or any(package.name == "python3-apt" for package in installed)),
    }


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
