"""This module builds the node status exporter, which serves each node's validation results to Prometheus."""

from __future__ import annotations

from .._api.cluster_policy import ClusterPolicySpec
from .base.containers import (
    AS_ROOT,
    NODE_NAME,
    POD_NAMESPACE,
    PRIVILEGED,
    RUN_NVIDIA_FROM_HOST,
    Container,
    env_of,
)
from .base.daemon_set import daemon_set, deploy_label, host_root
from .base.operand import Facts, Operand, WantedServiceAccount
from .base.resources import (
    READ,
    READ_NODES,
    RUN_PRIVILEGED,
    SCRAPE_ANNOTATIONS,
    container_port,
    rbac_objects,
    rule,
    service,
    service_monitors,
)

_NAME = "nvidia-node-status-exporter"
_PORT = 8000
_PORT_NAME = "node-status"


def node_status_exporter(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.node_status_exporter
    main_container = Container(
        _NAME,
        section,
        command=["nvidia-validator"],
        args=section.args,
        env={
            "COMPONENT": "metrics",
            "METRICS_PORT": str(_PORT),
            "NVIDIA_VISIBLE_DEVICES": "void",
            "NODE_NAME": NODE_NAME,
            "OPERATOR_NAMESPACE": POD_NAMESPACE,
            **env_of(section.env),
        },
        mounts=[host_root(spec), RUN_NVIDIA_FROM_HOST],
        resources=section.resources,
        security_context=PRIVILEGED | AS_ROOT,
        extra_fields={"ports": container_port(_PORT_NAME, _PORT)},
    )
    role_rules = [RUN_PRIVILEGED, rule("", "pods", "get list"), rule("apps", "daemonsets", READ)]
    return Operand(
        "node-status-exporter",
        [
            *rbac_objects(_NAME, facts, role_rules=role_rules, cluster_rules=[READ_NODES]),
            service(_NAME, facts, _PORT_NAME, _PORT, SCRAPE_ANNOTATIONS),
            *service_monitors(_NAME, facts, "node-status", {"port": _PORT_NAME}),
            daemon_set(
                _NAME,
                spec,
                facts,
                section,
                node_selector=deploy_label("node-status-exporter"),
                containers=[main_container],
            ),
        ],
        [WantedServiceAccount.from_spec("nodeStatusExporter", section.service_account, _NAME)],
        enabled=section.enabled,
    )
