"""This module builds the device plugins that advertise GPUs and vGPUs to KubeVirt and to Kata."""

from __future__ import annotations

from dataclasses import replace

from ..._api import image_versions as versions
from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.component import OptionalOperand
from ..base import scripts
from ..base.containers import (
    AS_ROOT,
    CDI_SPECS,
    DEVICE_PLUGIN_SOCKETS,
    NODE_NAME,
    POD_NAMESPACE,
    PRIVILEGED,
    Container,
    Env,
    Mount,
    env_of,
    field_ref,
    host_path,
    shell,
)
from ..base.daemon_set import daemon_set, deploy_label
from ..base.init_containers import MARKERS_FROM_HOST
from ..base.operand import Facts, Operand, WantedServiceAccount
from ..base.resources import READ, READ_CLUSTER_VERSION, RUN_PRIVILEGED, rbac_objects, rule
from ..nfd import NFD_GROUP

_ROLE_RULES = [
    RUN_PRIVILEGED,
    rule("", "pods", f"create {READ} delete"),
    rule(NFD_GROUP, "nodefeatures", f"create {READ} update"),
]
_CLUSTER_RULES = [READ_CLUSTER_VERSION, rule("", "nodes pods", "get")]


def kubevirt_plugin(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    init_containers = [
        _await_validation(spec, "vfio-pci", "vm-passthrough"),
        _await_validation(spec, "vgpu-devices", "vm-vgpu"),
    ]
    main_container = _plugin_container(
        "sandbox-device-plugin", spec.sandbox_device_plugin, {}, [host_path("/dev/vfio")]
    )
    if versions.predates(spec.sandbox_device_plugin.reference, versions.KUBEVIRT_PLUGIN_STARTS_ITSELF):
        main_container = replace(main_container, command=["nvidia-kubevirt-gpu-device-plugin"])
    return _plugin_operand(
        spec, facts, "kubevirt", "sandboxDevicePlugin", spec.sandbox_device_plugin, init_containers, main_container
    )


def kata_plugin(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.kata_sandbox_device_plugin
    init_containers = [_await_validation(spec, "vfio-pci", "vm-passthrough")]
    env = {"POD_SERVICE_ACCOUNT": field_ref("spec.serviceAccountName")}
    main_container = _plugin_container("kata-sandbox-device-plugin", section, env, [])
    return _plugin_operand(spec, facts, "kata", "kataSandboxDevicePlugin", section, init_containers, main_container)


def _await_validation(spec: ClusterPolicySpec, stage: str, workload_type: str) -> Container:
    """Return an init container that waits for a validation stage, but only on nodes of the given workload type."""
    return Container(
        f"{stage}-validation",
        spec.validator,
        command=shell(scripts.AWAIT_SANDBOX, workload_type, f"{stage}-ready"),
        env={"NVIDIA_VISIBLE_DEVICES": "void"},
        mounts=[MARKERS_FROM_HOST],
        security_context=PRIVILEGED | AS_ROOT,
    )


def _plugin_container(operand_name: str, section: OptionalOperand, env: Env, mounts: list[Mount]) -> Container:
    return Container(
        f"nvidia-{operand_name}-ctr",
        section,
        args=section.args,
        env={"NODE_NAME": NODE_NAME, "POD_NAMESPACE": POD_NAMESPACE, **env, **env_of(section.env)},
        mounts=[DEVICE_PLUGIN_SOCKETS, CDI_SPECS, *mounts],
        resources=section.resources,
    )


def _plugin_operand(
    spec: ClusterPolicySpec,
    facts: Facts,
    mode: str,
    section_path: str,
    section: OptionalOperand,
    init_containers: list[Container],
    main_container: Container,
) -> Operand:
    name = main_container.name.removesuffix("-ctr")
    sandbox = spec.sandbox_workloads
    operand_name = name.removeprefix("nvidia-")
    workload = daemon_set(
        f"{name}-daemonset",
        spec,
        facts,
        section,
        node_selector=deploy_label(operand_name),
        init_containers=init_containers,
        containers=[main_container],
    )
    return Operand(
        operand_name,
        [*rbac_objects(name, facts, role_rules=_ROLE_RULES, cluster_rules=_CLUSTER_RULES), workload],
        [WantedServiceAccount.from_spec(section_path, section.service_account, name)],
        enabled=sandbox.enabled and section.enabled and sandbox.mode == mode,
    )
