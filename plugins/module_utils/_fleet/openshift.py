"""This module detects OpenShift, and reads its version, its cluster-wide proxy and its Driver Toolkit images."""

from __future__ import annotations

from .._common.data import dig
from .._k8s.kinds import CLUSTER_VERSION, IMAGE_STREAM, PROXY, SCC, Kind
from .._k8s.objects import Manifest
from .._k8s.snapshot import Query, Snapshot
from .._operands.base.operand import OpenShift
from .scope import OPERAND_KINDS

CLUSTER_VERSIONS = Query(CLUSTER_VERSION)
_PROXIES = Query(PROXY, fields="metadata.name=cluster")
_DRIVER_TOOLKITS = Query(IMAGE_STREAM, "openshift", fields="metadata.name=driver-toolkit")
# This maps each environment variable to its field in the Proxy's spec.
_PROXY_FIELDS = {"HTTPS_PROXY": "httpsProxy", "HTTP_PROXY": "httpProxy", "NO_PROXY": "noProxy"}


def operand_kinds(snapshot: Snapshot) -> tuple[Kind, ...]:
    """Return the kinds that operands consist of. On OpenShift, they include SecurityContextConstraints."""
    return (*OPERAND_KINDS, SCC) if _cluster_version(snapshot) else OPERAND_KINDS


def read_openshift(snapshot: Snapshot) -> OpenShift | None:
    """Return the facts about OpenShift, or None on any other cluster."""
    cluster_version = _cluster_version(snapshot)
    if cluster_version is None:
        return None
    snapshot.prefetch([_PROXIES, _DRIVER_TOOLKITS])
    proxy = next(iter(snapshot.list(_PROXIES)), None)
    image_stream = next(iter(snapshot.list(_DRIVER_TOOLKITS)), None)
    has_trusted_ca = bool(dig(proxy, "spec", "trustedCA", "name"))
    toolkit_images = _images_by_tag(image_stream) if image_stream else None
    return OpenShift(_minor_release(cluster_version), _proxy_env(proxy), has_trusted_ca, toolkit_images)


def _cluster_version(snapshot: Snapshot) -> Manifest | None:
    return next((obj for obj in snapshot.list(CLUSTER_VERSIONS) if obj.name == "version"), None)


def _minor_release(cluster_version: Manifest) -> str:
    """Return the last release that was completely installed, such as `4.18`."""
    history = dig(cluster_version, "status", "history") or []
    release = next((update["version"] for update in history if update.get("state") == "Completed"), "")
    return ".".join(release.split(".")[:2])


def _proxy_env(proxy: Manifest | None) -> dict[str, str]:
    """Return the proxy's environment variables, each in upper and in lower case."""
    env = {}
    for name, field in _PROXY_FIELDS.items():
        if value := dig(proxy, "spec", field):
            env[name] = value
            env[name.lower()] = value
    return env


def _images_by_tag(image_stream: Manifest) -> dict[str, str]:
    images = {tag["name"]: dig(tag, "from", "name") for tag in dig(image_stream, "spec", "tags") or []}
    return {name: image for name, image in images.items() if image}
