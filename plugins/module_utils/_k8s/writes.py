"""Each step as the one request that it stands for."""

from __future__ import annotations

from .client import Client
from .objects import FIELD_MANAGER, Key, Manifest

_MANAGER = {"fieldManager": FIELD_MANAGER}


def server_side_apply(client: Client, key: Key, body: Manifest, *, dry_run: bool = False) -> Manifest:
    params = {**_MANAGER, "force": "true", "dryRun": dry_run and "All"}
    return client.call("patch", key, body, params=params, content_type="application/apply-patch+yaml")


def create(client: Client, key: Key, body: Manifest) -> Manifest:
    return client.call("create", key, body, params=_MANAGER)


def patch(client: Client, key: Key, body: Manifest, subresource: str = "") -> Manifest:
    merge = "application/merge-patch+json"
    return client.call("patch", key, body, params=_MANAGER, subresource=subresource, content_type=merge)
