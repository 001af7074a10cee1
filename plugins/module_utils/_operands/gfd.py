"""This module builds GPU Feature Discovery, which has NFD label each node with the properties of its GPUs."""

from __future__ import annotations

from dataclasses import replace

from .._api import image_versions as versions
from .._api.cluster_policy import ClusterPolicySpec
from .base import scripts
from .base.containers import NODE_NAME, POD_NAME, POD_NAMESPACE, Container, env_of, host_path, shell
from .base.daemon_set import daemon_set, deploy_label, driver_root, host_root
from .base.init_containers import MARKERS, await_toolkit
from .base.operand import Facts, Operand, WantedServiceAccount
from .base.resources import READ, READ_NODES, RUN_PRIVILEGED, rbac_objects, rule
from .nfd import FEATURE_FILES_DIR, NFD_GROUP
from .plugin_config import mig_env, with_config_manager

_NAME = "gpu-feature-discovery"
_SERVICE_ACCOUNT = f"nvidia-{_NAME}"


def gfd(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.gfd
    main_container = Container(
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
        mounts=[host_path(FEATURE_FILES_DIR), host_path("/sys", read_only=True)],
        resources=section.resources,
    )
    if _reads_imex_config(section.reference):
        driver_mounts = [MARKERS, host_root(spec), driver_root(spec.host_paths.driver_install_dir)]
        main_container = replace(
            main_container,
            command=shell(scripts.START_WITH_DRIVER_ROOT, _NAME),
            mounts=[*main_container.mounts, *driver_mounts],
        )
    role_rules = [RUN_PRIVILEGED, rule(NFD_GROUP, "nodefeatures", f"{READ} create update"), rule("", "pods", "get")]
    return Operand(
        "gfd",
        [
            *rbac_objects(_SERVICE_ACCOUNT, facts, role_rules=role_rules, cluster_rules=[READ_NODES]),
            daemon_set(
                _NAME,
                spec,
                facts,
                section,
                node_selector=deploy_label(_NAME),
                selector={"app.kubernetes.io/part-of": "nvidia-gpu"},
                gpu_container=_NAME,
                **with_config_manager(spec, facts, [await_toolkit(spec)], main_container, _NAME),
            ),
        ],
        [WantedServiceAccount.from_spec("gfd", section.service_account, _SERVICE_ACCOUNT)],
        enabled=section.enabled,
    )


def _reads_imex_config(image: str) -> bool:
    """Return whether this GFD labels a node's NVLink clique only if it finds IMEX's list of nodes beside the driver."""
    is_before_labels = versions.predates(image, versions.GFD_LABELS_CLIQUES)
    return versions.predates(image, versions.GFD_NEEDS_NO_IMEX_CONFIG) and not is_before_labels
