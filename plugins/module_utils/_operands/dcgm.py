"""A DCGM host engine on each node."""

from __future__ import annotations

from .._api.cluster_policy import ClusterPolicySpec
from .base.containers import Container, env_of
from .base.daemon_set import daemon_set, deploy_label
from .base.gpu_access import all_gpus, stack_suffix
from .base.operand import Facts, Operand, WantedServiceAccount
from .base.resources import RUN_PRIVILEGED, container_port, rbac_objects, service

_NAME = "nvidia-dcgm"
_PORT = 5555


def address(facts: Facts) -> str:
    return f"{_NAME}{stack_suffix(facts)}:{_PORT}"


def dcgm(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section, name, gpus = (
        spec.dcgm,
        _NAME + stack_suffix(facts),
        all_gpus(spec, facts, f"{_NAME}-admin", f"{_NAME}-ctr"),
    )
    listening = {"tcpSocket": {"port": _PORT}, "initialDelaySeconds": 15}
    main = Container(
        f"{_NAME}-ctr",
        section,
        args=section.args,
        env=env_of(section.env),
        resources=section.resources,
        claim=gpus.claim,
        more={"ports": container_port("dcgm", _PORT), "livenessProbe": listening, "readinessProbe": listening},
    )
    return Operand(
        "dcgm",
        [
            *rbac_objects(name, facts, local=[RUN_PRIVILEGED, *gpus.rules]),
            *gpus.objects,
            # An exporter must reach the engine on its own node.
            service(name, facts, "dcgm", _PORT, internalTrafficPolicy="Local"),
            daemon_set(
                name,
                spec,
                facts,
                section,
                nodes=deploy_label(name.removeprefix("nvidia-")),
                init=gpus.init,
                containers=[main],
                **gpus.pod,
            ),
        ],
        [WantedServiceAccount.chosen("dcgm", section.service_account, name)],
        enabled=section.enabled,
    )
