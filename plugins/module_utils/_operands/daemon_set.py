"""What the DaemonSets of NVIDIA's operands have in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._data import Json, compact, merged
from .._objects import DAEMON_SET, Manifest, manifest
from .._spec.cluster_policy import ClusterPolicySpec
from .._spec.scalars import int_or_percent
from .containers import FROM_HOST, Container, Mount, host, pod_parts
from .operand import Facts

DEPLOY_LABEL = "nvidia.com/gpu.deploy."
GPU_PRESENT = "nvidia.com/gpu.present"
ON_DELETE: Json = {"type": "OnDelete"}
_HOST_ROOT = "/host"


def deploy_label(operand: str) -> dict[str, str]:
    return {DEPLOY_LABEL + operand: "true"}


def host_root(spec: ClusterPolicySpec, *, read_only: bool = True) -> Mount:
    return host(spec.host_paths.root_fs, _HOST_ROOT, read_only=read_only, propagation=FROM_HOST)


def runtime_class(spec: ClusterPolicySpec, facts: Facts) -> str | None:
    """None where CRI-O's hook hands out GPUs, and no runtime of NVIDIA's is configured."""
    return None if facts.runtime == "crio" and not spec.cdi.enabled else spec.operator.runtime_class


def daemon_set(
    name: str,
    spec: ClusterPolicySpec,
    facts: Facts,
    *,
    nodes: Mapping[str, str],
    containers: Sequence[Container],
    init: Sequence[Container] = (),
    host_network: bool = False,
    selector: Mapping[str, str | None] | None = None,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    strategy: Json | None = None,
    **pod: Any,
) -> Manifest:
    """`pod` holds further fields of the pod spec. A user's label never replaces one in `selector` or `labels`."""
    shared = spec.daemonsets
    root = spec.host_paths.root_fs
    if root != "/" and any(mount.at == _HOST_ROOT for one in (*init, *containers) for mount in one.mounts):
        init, containers = (
            [replace(one, env={"HOST_ROOT": root, **one.env}) for one in group] for group in (init, containers)
        )
    match_labels = merged({"app": name}, selector or {})
    pod_labels = {**shared.labels, **(labels or {}), **match_labels}
    pod_spec = compact(
        nodeSelector=dict(nodes),
        tolerations=[toleration.dump() for toleration in shared.tolerations],
        priorityClassName=shared.priority_class_name,
        securityContext=shared.pod_security_context and shared.pod_security_context.dump(),
        hostNetwork=host_network,
        dnsPolicy=host_network and "ClusterFirstWithHostNet",
    )
    template = {
        "metadata": compact(labels=pod_labels, annotations={**(annotations or {}), **shared.annotations}),
        "spec": pod_spec
        | {key: value for key, value in pod.items() if value is not None}
        | pod_parts(init, containers),
    }
    return manifest(
        DAEMON_SET,
        name,
        facts.namespace,
        labels=pod_labels,
        annotations=shared.annotations,
        spec={
            "selector": {"matchLabels": match_labels},
            "updateStrategy": strategy or update_strategy(spec),
            "template": template,
        },
    )


def update_strategy(spec: ClusterPolicySpec, max_unavailable: str = "") -> Json:
    if spec.daemonsets.update_strategy == "OnDelete":
        return ON_DELETE
    limit = int_or_percent(max_unavailable or spec.daemonsets.rolling_update.max_unavailable)
    return {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": limit}}
