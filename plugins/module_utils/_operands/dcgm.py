"""This module builds the DCGM host engine that runs on each node."""

from __future__ import annotations

from .._api.cluster_policy import ClusterPolicySpec
from .base.containers import Container, env_of
from .base.daemon_set import daemon_set, deploy_label
from .base.gpu_access import access_to_all_gpus, dra_suffix
from .base.operand import Facts, Operand, WantedServiceAccount
from .base.resources import RUN_PRIVILEGED, container_port, rbac_objects, service

_NAME = "nvidia-dcgm"
_PORT = 5555


def host_engine_address(facts: Facts) -> str:
    return f"{_NAME}{dra_suffix(facts)}:{_PORT}"


def dcgm(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.dcgm
    name = _NAME + dra_suffix(facts)
    gpu_access = access_to_all_gpus(spec, facts, f"{_NAME}-admin", f"{_NAME}-ctr")
    tcp_probe = {"tcpSocket": {"port": _PORT}, "initialDelaySeconds": 15}
    main_container = Container(
        f"{_NAME}-ctr",
        section,
        args=section.args,
        env=env_of(section.env),
        resources=section.resources,
        claim=gpu_access.claim,
        extra_fields={"ports": container_port("dcgm", _PORT), "livenessProbe": tcp_probe, "readinessProbe": tcp_probe},
    )
    return Operand(
        "dcgm",
        [
            *rbac_objects(name, facts, role_rules=[RUN_PRIVILEGED, *gpu_access.rules]),
            *gpu_access.objects,
            # An exporter must reach the engine on its own node.
            service(name, facts, "dcgm", _PORT, internalTrafficPolicy="Local"),
            daemon_set(
                name,
                spec,
                facts,
                section,
                node_selector=deploy_label(name.removeprefix("nvidia-")),
                init_containers=gpu_access.init_containers,
                containers=[main_container],
                **gpu_access.daemon_set_args,
            ),
        ],
        [WantedServiceAccount.from_spec("dcgm", section.service_account, name)],
        enabled=section.enabled,
    )
