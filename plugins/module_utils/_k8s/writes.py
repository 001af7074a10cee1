"""This module sends the requests that write an object, under our field manager."""

from __future__ import annotations

from .._common.data import Json
from .client import Client
from .kinds import POD, Key
from .names import FIELD_MANAGER
from .objects import Manifest
from .views import view_of

_MANAGER = {"fieldManager": FIELD_MANAGER}
# Otherwise the server drops a misspelt field of a pod, and a health check could pass without running its command.
STRICT_FIELDS = {"fieldValidation": "Strict"}


def server_side_apply(client: Client, key: Key, body: Json, *, dry_run: bool = False) -> Manifest:
    params = {**_MANAGER, "force": "true", "dryRun": "All" if dry_run else ""}
    return view_of(client.call("patch", key, body, params=params, content_type="application/apply-patch+yaml"))


def create(client: Client, key: Key, body: Json) -> Manifest:
    return view_of(client.call("create", key, body, params=_MANAGER | STRICT_FIELDS if key.kind == POD else _MANAGER))


def patch(client: Client, key: Key, body: Json, subresource: str = "") -> Manifest:
    merge = "application/merge-patch+json"
    return view_of(client.call("patch", key, body, params=_MANAGER, subresource=subresource, content_type=merge))


def patch_conditions(client: Client, key: Key, body: Json) -> Manifest:
    strategic = "application/strategic-merge-patch+json"
    return view_of(client.call("patch", key, body, params=_MANAGER, subresource="status", content_type=strategic))


def delete(client: Client, key: Key, options: Json) -> Manifest:
    return view_of(client.call("delete", key, options))


def evict(client: Client, key: Key, eviction: Json) -> Manifest:
    # A PodDisruptionBudget refuses with a 429, and only a change in the cluster ends that, so it is not retried.
    return view_of(client.call("create", key, eviction, subresource="eviction", retries=False))
