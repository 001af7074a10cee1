"""The plugins that advertise GPUs and vGPUs for virtual machines: KubeVirt's, and Kata's."""

from __future__ import annotations

from dataclasses import replace

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.component import Component
from ..base import scripts
from ..base.containers import (
    AS_ROOT,
    FROM_HOST,
    NODE_NAME,
    POD_NAMESPACE,
    PRIVILEGED,
    Container,
    Env,
    Mount,
    env_of,
    field_ref,
    host,
    shell,
)
from ..base.daemon_set import daemon_set, deploy_label
from ..base.init_containers import MARKERS
from ..base.operand import Facts, Operand, WantedServiceAccount
from ..base.resources import READ, READ_VERSION, RUN_PRIVILEGED, rbac_objects, rule
from ..nfd import NFD_GROUP
from ..toolkit import CDI_SPECS

_LOCAL = [
    RUN_PRIVILEGED,
    rule("", "pods", f"create {READ} delete"),
    rule(NFD_GROUP, "nodefeatures", f"create {READ} update"),
]
_CLUSTER = [READ_VERSION, rule("", "nodes pods", "get")]


def kubevirt_plugin(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    gates = [_gate(spec, "vfio-pci", "vm-passthrough"), _gate(spec, "vgpu-devices", "vm-vgpu")]
    main = _main("sandbox-device-plugin", spec.sandbox_device_plugin, {}, [host("/dev/vfio")])
    return _plugin(spec, facts, "kubevirt", "sandboxDevicePlugin", spec.sandbox_device_plugin, gates, main)


def kata_plugin(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section, env = spec.kata_sandbox_device_plugin, {"POD_SERVICE_ACCOUNT": field_ref("spec.serviceAccountName")}
    main = _main("kata-sandbox-device-plugin", section, env, [])
    return _plugin(
        spec, facts, "kata", "kataSandboxDevicePlugin", section, [_gate(spec, "vfio-pci", "vm-passthrough")], main
    )


def _gate(spec: ClusterPolicySpec, stage: str, workload: str) -> Container:
    return Container(
        f"{stage}-validation",
        spec.validator,
        command=shell(scripts.AWAIT_SANDBOX, workload, f"{stage}-ready"),
        env={"NVIDIA_VISIBLE_DEVICES": "void"},
        mounts=[replace(MARKERS, propagation=FROM_HOST)],
        security=PRIVILEGED | AS_ROOT,
    )


def _main(operand: str, section: Component, env: Env, mounts: list[Mount]) -> Container:
    return Container(
        f"nvidia-{operand}-ctr",
        section,
        args=section.args,
        env={"NODE_NAME": NODE_NAME, "POD_NAMESPACE": POD_NAMESPACE, **env, **env_of(section.env)},
        mounts=[host("/var/lib/kubelet/device-plugins"), CDI_SPECS, *mounts],
        resources=section.resources,
    )


def _plugin(
    spec: ClusterPolicySpec,
    facts: Facts,
    mode: str,
    option: str,
    section: Component,
    gates: list[Container],
    main: Container,
) -> Operand:
    name, sandbox = main.name.removesuffix("-ctr"), spec.sandbox_workloads
    operand = name.removeprefix("nvidia-")
    pods = daemon_set(
        f"{name}-daemonset",
        spec,
        facts,
        section,
        nodes=deploy_label(operand),
        init=gates,
        containers=[main],
    )
    return Operand(
        operand,
        [*rbac_objects(name, facts, local=_LOCAL, cluster=_CLUSTER), pods],
        [WantedServiceAccount.chosen(option, section.service_account, name)],
        enabled=sandbox.enabled and section.enabled and sandbox.mode == mode,
    )
