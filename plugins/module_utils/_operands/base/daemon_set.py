"""What the DaemonSets of NVIDIA's operands have in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.component import PodSettings, Workload
from ..._api.pod_patch import as_template, patched
from ..._api.scalars import int_or_percent
from ..._common.data import Json, compact, dig, merged
from ..._k8s.kinds import DAEMON_SET
from ..._k8s.objects import Manifest
from ..._k8s.views import manifest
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
    """None where CRI-O's hook or the NRI plugin hands out GPUs, and no runtime of NVIDIA's is configured."""
    is_hooked = facts.runtime == "crio" and not spec.cdi.enabled
    return None if is_hooked or spec.cdi.nri_plugin_enabled else spec.operator.runtime_class


def daemon_set(
    name: str,
    spec: ClusterPolicySpec,
    facts: Facts,
    section: PodSettings,
    *,
    nodes: Mapping[str, str],
    containers: Sequence[Container],
    init: Sequence[Container] = (),
    host_network: bool = False,
    gpus_for: str = "",
    selector: Mapping[str, str | None] | None = None,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    strategy: Json | None = None,
    **pod: Any,
) -> Manifest:
    """`pod` holds further fields of the pod spec. A user's label never replaces one in `selector` or `labels`.

    The container `gpus_for` reaches all of its node's GPUs.
    """
    shared, host_network = spec.daemonsets, host_network or (isinstance(section, Workload) and section.host_network)
    if gpus_for and spec.cdi.nri_plugin_enabled:
        annotations = {
            **(annotations or {}),
            f"nvidia.cdi.k8s.io/container.{gpus_for}": "management.nvidia.com/gpu=all",
        }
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
        runtimeClassName=gpus_for and runtime_class(spec, facts),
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
            "template": merged(tuned(template, section), {"metadata": {"labels": {**(labels or {}), **match_labels}}}),
        },
    )


def tuned(template: Json, section: PodSettings) -> Json:
    """A pod's template with the operand's own settings."""
    pod, (main, *others) = template["spec"], template["spec"]["containers"]
    tolerations = [*pod.get("tolerations", [])]
    tolerations += [one for toleration in section.tolerations if (one := toleration.dump()) not in tolerations]
    security = compact(securityContext=merged(main.get("securityContext", {}), section.security_context))
    chosen = compact(
        nodeSelector={**section.node_selector, **pod.get("nodeSelector", {})},
        tolerations=tolerations,
        affinity=_combined(pod.get("affinity", {}), section.affinity),
        priorityClassName=section.priority_class_name,
        securityContext=section.pod_security_context and section.pod_security_context.dump(),
        containers=[main | security, *others],
    )
    return patched({**template, "spec": pod | chosen}, as_template(section.pod_patch))


def _combined(ours: Json, theirs: Json) -> Json:
    """A user's node affinity replaces ours, which every GPU node meets. Rules about pods add up."""
    result = merged(ours, theirs)
    for kind in ("podAffinity", "podAntiAffinity"):
        for strength, terms in ours.get(kind, {}).items():
            added = dig(theirs, kind, strength)
            result = merged(result, {kind: {strength: terms + (added if isinstance(added, list) else [])}})
    return result


def update_strategy(spec: ClusterPolicySpec, max_unavailable: str = "") -> Json:
    if spec.daemonsets.update_strategy == "OnDelete":
        return ON_DELETE
    limit = int_or_percent(max_unavailable or spec.daemonsets.rolling_update.max_unavailable)
    return {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": limit}}
