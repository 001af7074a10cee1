"""A DCGM host engine on each node."""

from __future__ import annotations

from .._spec.cluster_policy import ClusterPolicySpec
from .containers import Container, env_of
from .daemon_set import daemon_set, deploy_label, runtime_class
from .operand import Account, Facts, Operand
from .resources import RUN_PRIVILEGED, container_port, rights, service
from .validator import await_toolkit

_NAME = "nvidia-dcgm"
_PORT = 5555
ADDRESS = f"{_NAME}:{_PORT}"


def dcgm(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.dcgm
    listening = {"tcpSocket": {"port": _PORT}, "initialDelaySeconds": 15}
    main = Container(
        f"{_NAME}-ctr",
        section,
        args=section.args,
        env=env_of(section.env),
        resources=section.resources,
        more={"ports": container_port("dcgm", _PORT), "livenessProbe": listening, "readinessProbe": listening},
    )
    return Operand(
        "dcgm",
        [
            *rights(_NAME, facts, local=[RUN_PRIVILEGED]),
            # An exporter must reach the engine on its own node.
            service(_NAME, facts, "dcgm", _PORT, internalTrafficPolicy="Local"),
            daemon_set(
                _NAME,
                spec,
                facts,
                nodes=deploy_label("dcgm"),
                init=[await_toolkit(spec)],
                containers=[main],
                host_network=section.host_network,
                runtimeClassName=runtime_class(spec, facts),
            ),
        ],
        [Account.chosen("dcgm", section.service_account, _NAME)],
        enabled=section.enabled,
    )
