"""What the operator's ServiceAccount may do: what the replayed modules ask for, and what the operands are granted."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from ..._api.cluster_policy import DEFAULTS
from ..._api.gpu_cluster import GpuClusterSpec
from ..._common.data import Json
from ..._k8s.kinds import (
    ADMISSION_BINDING,
    ADMISSION_POLICY,
    CLUSTER_POLICY,
    CLUSTER_ROLE,
    CRD,
    DRA_VERSIONS,
    GPU_CLUSTER,
    NVIDIA_DRIVER,
    ROLE,
    SCC,
    Kind,
)
from ..._k8s.objects import Manifest
from ..._operands.base.operand import Facts
from ..._operands.base.resources import READ, rule
from ..._operands.cluster_policy import operands_of
from ..._operands.dra.controller import CONTROLLER_NAME, CONTROLLER_RULES
from ..._operands.dra.daemon import DAEMON_ACCOUNT, daemon_role
from ..._operands.gpu_cluster import dra_operands_of

_MANAGE = f"{READ} create patch delete"
_RBAC, _LEASES = "rbac.authorization.k8s.io", "coordination.k8s.io"


@cache
def _operand_objects() -> list[Manifest]:
    """Not at import, which every run would pay for."""
    facts = Facts("", needs_nfd=True)
    dra = GpuClusterSpec.model_validate({"draDriver": {"featureGates": {"MPSSupport": True}}})
    operands = operands_of(DEFAULTS, facts) + dra_operands_of(dra, replace(facts, dra_version=DRA_VERSIONS[0]))
    return [*(obj for one in operands for obj in one.objects), daemon_role()]


def _granted(kind: Kind) -> list[Json]:
    """Kubernetes lets nobody grant a right that they lack. The other way, `escalate`, would amount to all rights."""
    return [one for obj in _operand_objects() if obj.kind == kind for one in obj["rules"]]


def _distinct(rules: list[Json]) -> list[Json]:
    return list({str(one): one for one in rules}.values())


def cluster_rules(namespace: str) -> list[Json]:
    crds = [kind.crd_name for kind in (CLUSTER_POLICY, GPU_CLUSTER, NVIDIA_DRIVER)]
    crds += [obj.name for obj in _operand_objects() if obj.kind == CRD]
    own = [
        rule("nvidia.com", "clusterpolicies gpuclusters", f"{READ} patch"),
        # The pools go with their ClusterPolicy.
        rule("nvidia.com", "nvidiadrivers", f"{READ} patch delete"),
        rule("nvidia.com", "clusterpolicies/status gpuclusters/status nvidiadrivers/status", "patch"),
        rule(CRD.group, CRD.plural, READ),
        rule(CRD.group, CRD.plural, "create patch", " ".join(dict.fromkeys(crds))),
        rule(_RBAC, "clusterroles clusterrolebindings", _MANAGE),
        rule(SCC.group, SCC.plural, _MANAGE),
        rule("config.openshift.io", "clusterversions proxies", "list watch"),
        rule("image.openshift.io", "imagestreams", "list watch"),
        rule("node.k8s.io", "runtimeclasses", _MANAGE),
        rule("nfd.k8s-sigs.io", "nodefeaturerules", _MANAGE),
        # To see that the GPU Operator is not running.
        rule(_LEASES, "leases", "list watch", "53822513.nvidia.com"),
        rule("", "nodes", f"{READ} patch"),
        rule("", "namespaces", READ),
        rule("", "namespaces", "patch", namespace),
        rule("scheduling.k8s.io", "priorityclasses", READ),
        # For upgrades: who uses a GPU, what protects them, and their eviction.
        rule("", "pods", "list watch"),
        rule("", "pods/eviction", "create"),
        rule("apps", "daemonsets", READ),
        rule("policy", "poddisruptionbudgets", "list watch"),
        rule("resource.k8s.io", "resourceclaims", "list watch"),
    ]
    return _distinct(own + _dra_rules() + _granted(CLUSTER_ROLE))


def _dra_rules() -> list[Json]:
    return [
        rule("resource.k8s.io", "deviceclasses resourceclaimtemplates", _MANAGE),
        rule(ADMISSION_POLICY.group, f"{ADMISSION_POLICY.plural} {ADMISSION_BINDING.plural}", _MANAGE),
        # Daemons and other installs of the DRA driver may be in any namespace, and the controller gets rights there.
        rule("apps", "deployments", "list watch"),
        rule("", "serviceaccounts", _MANAGE, DAEMON_ACCOUNT),
        rule(_RBAC, "roles rolebindings", READ),
        rule(_RBAC, "roles rolebindings", "create patch delete", CONTROLLER_NAME),
        *CONTROLLER_RULES,
    ]


def namespace_rules() -> list[Json]:
    """In the operands' namespace."""
    own = [
        rule("apps", "daemonsets deployments", _MANAGE),
        rule("", "configmaps serviceaccounts services", _MANAGE),
        rule(_RBAC, "roles rolebindings", _MANAGE),
        rule("monitoring.coreos.com", "servicemonitors", _MANAGE),
        rule(_LEASES, "leases", _MANAGE),
        # A new driver pod is created only as a dry run.
        rule("", "pods", "create patch delete"),
        # To relabel a Deployment's pods without a restart.
        rule("apps", "replicasets", "patch"),
        # What explains a wait, and who else uses an account.
        rule("", "events", "list watch"),
        rule("apps", "controllerrevisions replicasets statefulsets", "list watch"),
        rule("batch", "cronjobs jobs", "list watch"),
    ]
    return _distinct(own + _granted(ROLE))


def lease_rules(name: str) -> list[Json]:
    # A create cannot be limited by name.
    return [rule(_LEASES, "leases", "create"), rule(_LEASES, "leases", "get patch", name)]


def event_rules() -> list[Json]:
    return [rule("", "events", "create")]
