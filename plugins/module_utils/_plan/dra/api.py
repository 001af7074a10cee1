"""The cluster's version of Dynamic Resource Allocation, and the kinds that a GPUCluster has in it."""

from __future__ import annotations

from dataclasses import replace

from ..._objects import (
    ADMISSION_BINDING,
    ADMISSION_POLICY,
    CLAIM_TEMPLATE,
    DEVICE_CLASS,
    DRA_VERSIONS,
    OPERAND_LABEL,
    ROLE,
    ROLE_BINDING,
    RUNTIME_CLASS,
    Manifest,
)
from ..._operands.dra.controller import CONTROLLER
from ..scope import Scope
from ..snapshot import Query, Snapshot


def _newest(snapshot: Snapshot, query: Query) -> Query | None:
    versions = (query._replace(kind=query.kind.at(version)) for version in DRA_VERSIONS)
    return next(filter(snapshot.serves, versions), None)


def list_newest(snapshot: Snapshot, query: Query) -> list[Manifest]:
    served = _newest(snapshot, query)
    return snapshot.list(served) if served else []


def dra_version(snapshot: Snapshot) -> str:
    """Empty if the cluster has none."""
    served = _newest(snapshot, Query(DEVICE_CLASS, labels=OPERAND_LABEL))
    return served.kind.api_version if served else ""


def widened(scope: Scope) -> Scope:
    """A policy's scope, as that of a GPUCluster."""
    version = dra_version(scope.snapshot)
    shared = (kind for kind in scope.manages if kind != RUNTIME_CLASS)
    versioned = (kind.at(version) for kind in (CLAIM_TEMPLATE, DEVICE_CLASS) if version)
    abroad = tuple(Query(kind, labels=f"{OPERAND_LABEL}={CONTROLLER}") for kind in (ROLE_BINDING, ROLE))
    return replace(scope, manages=(*shared, *versioned, ADMISSION_BINDING, ADMISSION_POLICY), abroad=abroad)
