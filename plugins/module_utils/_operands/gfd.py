"""GPU feature discovery, which has NFD label each node with its GPUs' product, memory and abilities."""

from __future__ import annotations

from .._spec.cluster_policy import ClusterPolicySpec
from .containers import NODE_NAME, POD_NAME, POD_NAMESPACE, Container, env_of, host
from .daemon_set import daemon_set, deploy_label
from .gates import await_toolkit
from .nfd import FEATURE_FILES, NFD_GROUP
from .operand import Account, Facts, Operand
from .plugin_config import mig_env, with_config_manager
from .resources import READ, READ_NODES, RUN_PRIVILEGED, rights, rule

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
            *rights(_IDENTITY, facts, local=publish, cluster=[READ_NODES]),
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
        [Account.chosen("gfd", section.service_account, _IDENTITY)],
        enabled=section.enabled,
    )
