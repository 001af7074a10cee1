"""GPU feature discovery, which has NFD label each node with its GPUs' product, memory and abilities."""

from __future__ import annotations

from .._api.cluster_policy import ClusterPolicySpec
from .base.containers import NODE_NAME, POD_NAME, POD_NAMESPACE, Container, env_of, host
from .base.daemon_set import daemon_set, deploy_label
from .base.init_containers import await_toolkit
from .base.operand import Facts, Operand, WantedServiceAccount
from .base.resources import READ, READ_NODES, RUN_PRIVILEGED, rbac_objects, rule
from .nfd import FEATURE_FILES, NFD_GROUP
from .plugin_config import mig_env, with_config_manager

_NAME = "gpu-feature-discovery"
_IDENTITY = f"nvidia-{_NAME}"


def gfd(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.gfd
    main = Container(
        _NAME,
        section,
        command=[_NAME],
        args=section.args,
        env={
            "GFD_SLEEP_INTERVAL": "60s",
            "GFD_FAIL_ON_INIT_ERROR": "true",
            "NAMESPACE": POD_NAMESPACE,
            "NODE_NAME": NODE_NAME,
            "POD_NAME": POD_NAME,
            **mig_env(spec),
            **env_of(section.env),
        },
        mounts=[host(FEATURE_FILES), host("/sys", read_only=True)],
        resources=section.resources,
    )
    publish = [RUN_PRIVILEGED, rule(NFD_GROUP, "nodefeatures", f"{READ} create update"), rule("", "pods", "get")]
    return Operand(
        "gfd",
        [
            *rbac_objects(_IDENTITY, facts, local=publish, cluster=[READ_NODES]),
            daemon_set(
                _NAME,
                spec,
                facts,
                section,
                nodes=deploy_label(_NAME),
                selector={"app.kubernetes.io/part-of": "nvidia-gpu"},
                gpus_for=_NAME,
                **with_config_manager(spec, facts, [await_toolkit(spec)], main, _NAME),
            ),
        ],
        [WantedServiceAccount.chosen("gfd", section.service_account, _IDENTITY)],
        enabled=section.enabled,
    )
