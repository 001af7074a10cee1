"""This module lists the operator's RBAC rules: those that its modules need, and those that it grants to operands."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from ..._api.cluster_policy import DEFAULTS
from ..._api.gpu_cluster import GpuClusterSpec
from ..._common.data import Json
from ..._fleet.jobs.owners import OWNER_KINDS
from ..._k8s.kinds import (
    ADMISSION_BINDING,
    ADMISSION_POLICY,
    CLUSTER_POLICY,
    CLUSTER_ROLE,
    CRD,
    DRA_VERSIONS,
    GPU_CLUSTER,
    GPU_ROLLOUT,
    NVIDIA_DRIVER,
    ROLE,
    SCC,
    Kind,
)
from ..._k8s.objects import Manifest
from ..._operands.base.operand import Facts
from ..._operands.base.resources import READ, rule
from ..._operands.cluster_policy import cluster_policy_operands
from ..._operands.dra.controller import CONTROLLER_NAME, CONTROLLER_RULES
from ..._operands.dra.daemon import DAEMON_SERVICE_ACCOUNT, daemon_role
from ..._operands.gpu_cluster import gpu_cluster_operands

_MANAGE = f"{READ} create patch delete"
_RBAC_GROUP = "rbac.authorization.k8s.io"
_LEASE_GROUP = "coordination.k8s.io"


@cache
def _operand_objects() -> list[Manifest]:
    """Return the objects of all operands. They are built on first use, because doing so at import slows every run."""
    facts = Facts("", needs_nfd=True)
    dra = GpuClusterSpec.model_validate({"draDriver": {"featureGates": {"MPSSupport": True}}})
    operands = cluster_policy_operands(DEFAULTS, facts) + gpu_cluster_operands(
        dra, replace(facts, dra_version=DRA_VERSIONS[0])
    )
    return [*(obj for operand in operands for obj in operand.objects), daemon_role()]


def _operand_rules(kind: Kind) -> list[Json]:
    """Return the rules in the operands' roles of this kind.

    Kubernetes lets the operator grant only permissions that it holds. The `escalate` verb would lift that limit, but
    amounts to holding every permission.
    """
    return [policy_rule for obj in _operand_objects() if obj.kind == kind for policy_rule in obj["rules"]]


def _deduplicate(rules: list[Json]) -> list[Json]:
    return list({str(policy_rule): policy_rule for policy_rule in rules}.values())


def cluster_rules(namespace: str) -> list[Json]:
    crd_names = [kind.crd_name for kind in (CLUSTER_POLICY, GPU_CLUSTER, NVIDIA_DRIVER, GPU_ROLLOUT)]
    crd_names += [obj.name for obj in _operand_objects() if obj.kind == CRD]
    own_rules = [
        rule("nvidia.com", "clusterpolicies gpuclusters", f"{READ} patch"),
        # NVIDIADrivers are deleted with their ClusterPolicy.
        rule("nvidia.com", "nvidiadrivers", f"{READ} patch delete"),
        rule("nvidia.com", "clusterpolicies/status gpuclusters/status nvidiadrivers/status", "patch"),
        rule(GPU_ROLLOUT.group, GPU_ROLLOUT.plural, _MANAGE),
        rule(CRD.group, CRD.plural, READ),
        rule(CRD.group, CRD.plural, "create patch", " ".join(dict.fromkeys(crd_names))),
        rule(_RBAC_GROUP, "clusterroles clusterrolebindings", _MANAGE),
        rule(SCC.group, SCC.plural, _MANAGE),
        rule("config.openshift.io", "clusterversions proxies", "list watch"),
        rule("image.openshift.io", "imagestreams", "list watch"),
        rule("node.k8s.io", "runtimeclasses", _MANAGE),
        rule("nfd.k8s-sigs.io", "nodefeaturerules", _MANAGE),
        # The GPU Operator's leader election Lease shows whether it is running.
        rule(_LEASE_GROUP, "leases", "list watch", "53822513.nvidia.com"),
        rule("", "nodes", f"{READ} patch"),
        # A node that is in progress gets maintenance conditions.
        rule("", "nodes/status", "patch"),
        rule("", "events", "create"),
        rule("", "namespaces", READ),
        rule("", "namespaces", "patch", namespace),
        rule("scheduling.k8s.io", "priorityclasses", READ),
        # A drain finds the pods that use GPUs, checks their disruption budgets and evicts them.
        rule("", "pods", "list watch"),
        rule("", "pods/eviction", "create"),
        # jobs.notice tells a job's pods by an annotation. Their owners say when the job will end.
        rule("", "pods", "patch"),
        *(rule(kind.group, kind.plural, "list watch") for kind in OWNER_KINDS),
        rule("apps", "daemonsets", READ),
        rule("policy", "poddisruptionbudgets", "list watch"),
        rule("resource.k8s.io", "resourceclaims", "list watch"),
    ]
    return _deduplicate(own_rules + _dra_rules() + _operand_rules(CLUSTER_ROLE))


def _dra_rules() -> list[Json]:
    return [
        rule("resource.k8s.io", "deviceclasses resourceclaimtemplates", _MANAGE),
        rule(ADMISSION_POLICY.group, f"{ADMISSION_POLICY.plural} {ADMISSION_BINDING.plural}", _MANAGE),
        # Daemons and other installs of the DRA driver may be in any namespace, and the controller needs a Role there.
        rule("apps", "deployments", "list watch"),
        rule("", "serviceaccounts", _MANAGE, DAEMON_SERVICE_ACCOUNT),
        rule(_RBAC_GROUP, "roles rolebindings", READ),
        rule(_RBAC_GROUP, "roles rolebindings", "create patch delete", CONTROLLER_NAME),
        *CONTROLLER_RULES,
    ]


def namespace_rules() -> list[Json]:
    """Return the rules for the operands' namespace."""
    own_rules = [
        rule("apps", "daemonsets deployments", _MANAGE),
        rule("", "configmaps serviceaccounts services", _MANAGE),
        rule(_RBAC_GROUP, "roles rolebindings", _MANAGE),
        rule("monitoring.coreos.com", "servicemonitors", _MANAGE),
        rule(_LEASE_GROUP, "leases", _MANAGE),
        # Health checks run as pods, and a new driver pod is created as a dry run.
        rule("", "pods", "create patch delete"),
        rule("", "pods/log", "get"),
        # Patching a ReplicaSet relabels a Deployment's pods without a restart.
        rule("apps", "replicasets", "patch"),
        # These explain why a pod is not ready, and show which other workloads use a ServiceAccount.
        rule("", "events", "list watch"),
        rule("apps", "replicasets statefulsets", "list watch"),
        rule("apps", "controllerrevisions", READ),
        rule("batch", "cronjobs jobs", "list watch"),
    ]
    return _deduplicate(own_rules + _operand_rules(ROLE))


def lease_rules(name: str) -> list[Json]:
    # RBAC cannot restrict this create request by resource name.
    return [rule(_LEASE_GROUP, "leases", "create"), rule(_LEASE_GROUP, "leases", "get patch", name)]
