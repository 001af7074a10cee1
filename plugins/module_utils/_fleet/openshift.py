"""Reads what an OpenShift cluster says of itself."""

from __future__ import annotations

from .._common.data import dig
from .._k8s.kinds import CLUSTER_VERSION, IMAGE_STREAM, PROXY, SCC, Kind
from .._k8s.objects import Manifest
from .._k8s.snapshot import Query, Snapshot
from .._operands.base.operand import OpenShift
from .scope import OPERAND_KINDS

CLUSTER_VERSIONS = Query(CLUSTER_VERSION)
_PROXIES = Query(PROXY, fields="metadata.name=cluster")
_TOOLKITS = Query(IMAGE_STREAM, "openshift", fields="metadata.name=driver-toolkit")
_VARIABLES = {"HTTPS_PROXY": "httpsProxy", "HTTP_PROXY": "httpProxy", "NO_PROXY": "noProxy"}


def _version(snapshot: Snapshot) -> Manifest | None:
    return next((one for one in snapshot.list(CLUSTER_VERSIONS) if one.name == "version"), None)


def operand_kinds(snapshot: Snapshot) -> tuple[Kind, ...]:
    return (*OPERAND_KINDS, SCC) if _version(snapshot) else OPERAND_KINDS


def read_openshift(snapshot: Snapshot) -> OpenShift | None:
    version = _version(snapshot)
    if version is None:
        return None
    snapshot.prefetch([_PROXIES, _TOOLKITS])
    history = dig(version, "status", "history") or []
    release = next((one["version"] for one in history if one.get("state") == "Completed"), "")
    proxy, toolkit = (next(iter(snapshot.list(query)), None) for query in (_PROXIES, _TOOLKITS))
    settings = {name: dig(proxy, "spec", field) for name, field in _VARIABLES.items()}
    images = {tag["name"]: dig(tag, "from", "name") for tag in dig(toolkit, "spec", "tags") or []}
    return OpenShift(
        ".".join(release.split(".")[:2]),
        {spelling: value for name, value in settings.items() if value for spelling in (name, name.lower())},
        bool(dig(proxy, "spec", "trustedCA", "name")),
        {name: image for name, image in images.items() if image} if toolkit else None,
    )
