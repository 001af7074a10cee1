"""This module builds the DaemonSet of an operand, and applies the user's pod settings to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.component import OperandSettings, PodSettings
from ..._api.pod_patch import apply_pod_patch, as_template_patch
from ..._api.scalars import parse_int_or_percent
from ..._common.data import Json, compact, dig, merged
from ..._k8s.kinds import DAEMON_SET
from ..._k8s.objects import Manifest
from ..._k8s.pod_spec import PodSpec
from ..._k8s.views import manifest
from .containers import DIRECTORY_OR_CREATE, HOST_TO_CONTAINER, Container, Mount, host_path, render_containers
from .operand import Facts

DEPLOY_LABEL_PREFIX = "nvidia.com/gpu.deploy."
GPU_PRESENT_LABEL = "nvidia.com/gpu.present"
ON_DELETE: Json = {"type": "OnDelete"}
DRIVER_ROOT = "/driver-root"
_HOST_ROOT = "/host"


def deploy_label(operand: str) -> dict[str, str]:
    return {DEPLOY_LABEL_PREFIX + operand: "true"}


def host_root(spec: ClusterPolicySpec, *, read_only: bool = True) -> Mount:
    return host_path(spec.host_paths.root_fs, _HOST_ROOT, read_only=read_only, propagation=HOST_TO_CONTAINER)


def driver_root(driver_install_dir: str) -> Mount:
    return host_path(driver_install_dir, DRIVER_ROOT, path_type=DIRECTORY_OR_CREATE, propagation=HOST_TO_CONTAINER)


def runtime_class(spec: ClusterPolicySpec, facts: Facts) -> str | None:
    """Return the RuntimeClass for pods that use GPUs, or None if CRI-O's hook or the NRI plugin injects them."""
    uses_crio_hook = facts.runtime == "crio" and not spec.cdi.enabled
    return None if uses_crio_hook or spec.cdi.nri_plugin_enabled else spec.operator.runtime_class


def nri_gpu_annotations(spec: ClusterPolicySpec, container_name: str) -> dict[str, str]:
    """Return the annotation that has the NRI plugin give a container all GPUs, if that plugin is in use."""
    if not spec.cdi.nri_plugin_enabled:
        return {}
    return {f"nvidia.cdi.k8s.io/container.{container_name}": "management.nvidia.com/gpu=all"}


def daemon_set(
    name: str,
    spec: ClusterPolicySpec,
    facts: Facts,
    section: PodSettings,
    *,
    node_selector: Mapping[str, str],
    containers: Sequence[Container],
    init_containers: Sequence[Container] = (),
    host_network: bool = False,
    gpu_container: str = "",
    selector: Mapping[str, str | None] | None = None,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    strategy: Json | None = None,
    **pod_fields: Any,
) -> Manifest:
    """Build an operand's DaemonSet, with the shared settings in `spec.daemonsets` and its own in `section`.

    `gpu_container` names the container that gets all of the node's GPUs. `selector` is merged over the default
    selector, `app: <name>`, and None removes a key. A user's label never replaces one in `selector` or `labels`.
    Any other keyword argument becomes a field of the pod spec, unless it is None.
    """
    shared = spec.daemonsets
    if isinstance(section, OperandSettings) and section.host_network:
        host_network = True
    pod_annotations = dict(annotations or {})
    if gpu_container:
        pod_annotations |= nri_gpu_annotations(spec, gpu_container)
    root_fs = spec.host_paths.root_fs
    mount_paths = {mount.mount_path for container in (*init_containers, *containers) for mount in container.mounts}
    if root_fs != "/" and _HOST_ROOT in mount_paths:
        init_containers = _with_host_root_env(init_containers, root_fs)
        containers = _with_host_root_env(containers, root_fs)
    match_labels = merged({"app": name}, selector or {})
    required_labels = {**(labels or {}), **match_labels}
    pod_labels = {**shared.labels, **required_labels}
    pod_spec = compact(
        nodeSelector=dict(node_selector),
        tolerations=[toleration.dump() for toleration in shared.tolerations],
        priorityClassName=shared.priority_class_name,
        securityContext=shared.pod_security_context and shared.pod_security_context.dump(),
        runtimeClassName=runtime_class(spec, facts) if gpu_container else None,
        hostNetwork=host_network,
        dnsPolicy="ClusterFirstWithHostNet" if host_network else None,
    )
    pod_spec |= {key: value for key, value in pod_fields.items() if value is not None}
    pod_spec |= render_containers(init_containers, containers)
    template = {
        "metadata": compact(labels=pod_labels, annotations=pod_annotations | shared.annotations),
        "spec": pod_spec,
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
            "template": with_pod_settings(template, section, required_labels),
        },
    )


def _with_host_root_env(containers: Sequence[Container], root_fs: str) -> list[Container]:
    return [replace(container, env={"HOST_ROOT": root_fs, **container.env}) for container in containers]


def with_pod_settings(template: Json, section: PodSettings, required_labels: Mapping[str, str]) -> Json:
    """Return the pod template with the user's settings applied. A podPatch cannot change `required_labels`."""
    pod_spec = PodSpec(template["spec"])
    main_container, *sidecars = pod_spec.containers
    security_context = merged(main_container.get("securityContext", {}), section.security_context)
    user_tolerations = [toleration.dump() for toleration in section.tolerations]
    new_tolerations = [toleration for toleration in user_tolerations if toleration not in pod_spec.tolerations]
    overrides = compact(
        nodeSelector={**section.node_selector, **pod_spec.node_selector},
        tolerations=pod_spec.tolerations + new_tolerations,
        affinity=_merge_affinity(pod_spec.affinity or {}, section.affinity),
        priorityClassName=section.priority_class_name,
        securityContext=section.pod_security_context and section.pod_security_context.dump(),
        containers=[main_container | compact(securityContext=security_context), *map(dict, sidecars)],
    )
    template = apply_pod_patch({**template, "spec": pod_spec | overrides}, as_template_patch(section.pod_patch))
    return merged(template, {"metadata": {"labels": dict(required_labels)}})


def _merge_affinity(default: Json, user_affinity: Json) -> Json:
    """The user's node affinity replaces the default, which every GPU node meets. Pod affinity terms are appended."""
    affinity = merged(default, user_affinity)
    for kind in ("podAffinity", "podAntiAffinity"):
        for requirement, default_terms in default.get(kind, {}).items():
            user_terms = dig(user_affinity, kind, requirement)
            terms = default_terms + user_terms if isinstance(user_terms, list) else list(default_terms)
            affinity = merged(affinity, {kind: {requirement: terms}})
    return affinity


def update_strategy(spec: ClusterPolicySpec, max_unavailable: str = "") -> Json:
    if spec.daemonsets.update_strategy == "OnDelete":
        return ON_DELETE
    limit = parse_int_or_percent(max_unavailable or spec.daemonsets.rolling_update.max_unavailable)
    return {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": limit}}
