"""Each step as the one request that it stands for."""

from __future__ import annotations

from .._objects import FIELD_MANAGER, Key, Manifest
from .._plan.steps import Step
from .client import Client

_MANAGER = {"fieldManager": FIELD_MANAGER}


def server_side_apply(client: Client, key: Key, body: Manifest, *, dry_run: bool = False) -> Manifest:
    params = {**_MANAGER, "force": "true", "dryRun": dry_run and "All"}
    return client.call("patch", key, body, params=params, content_type="application/apply-patch+yaml")


def create(client: Client, key: Key, body: Manifest) -> Manifest:
    return client.call("create", key, body, params=_MANAGER)


def patch(client: Client, key: Key, body: Manifest, subresource: str = "") -> Manifest:
    merge = "application/merge-patch+json"
    return client.call("patch", key, body, params=_MANAGER, subresource=subresource, content_type=merge)


def write(client: Client, step: Step) -> Manifest:
    if step.verb == "apply":
        return server_side_apply(client, step.key, step.body)
    if step.verb == "create":
        return create(client, step.key, step.body)
    if step.verb == "delete":
        return client.call("delete", step.key, step.body)
    if step.verb == "evict":
        # A budget's refusal is a 429, and only a change in the cluster ends it.
        return client.call("create", step.key, step.body, subresource="eviction", retries=False)
    return patch(client, step.key, step.body, "status" if step.verb == "status" else "")
