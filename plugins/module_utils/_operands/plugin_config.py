"""This module handles the device plugin's configuration, which the MPS daemon and GFD also read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import yaml

from .._api.cluster_policy import ClusterPolicySpec
from .._common.data import dig
from .base.containers import NODE_NAME, PRIVILEGED, Container, Env, config_map_mount, empty_dir
from .base.operand import Facts, Files

_CONFIG_FILE = "/config/config.yaml"
_AVAILABLE_CONFIGS_DIR = "/available-configs"
_CONFIG_LABEL = "nvidia.com/device-plugin.config"


def mig_env(spec: ClusterPolicySpec) -> Env:
    strategy = spec.mig.strategy
    return {"MIG_STRATEGY": strategy, "NVIDIA_MIG_MONITOR_DEVICES": None if strategy == "none" else "all"}


def uses_mps(spec: ClusterPolicySpec, config_maps: Mapping[str, Files], node_labels: Mapping[str, str]) -> bool:
    """Return whether the configuration for a node with these labels enables MPS."""
    config = spec.device_plugin.config
    key = node_labels.get(_CONFIG_LABEL) or config.default
    text = config_maps.get(config.name, {}).get(key, "")
    try:
        return bool(dig(yaml.safe_load(text), "sharing", "mps", "resources"))
    except yaml.YAMLError:
        return False


def with_config_manager(
    spec: ClusterPolicySpec,
    facts: Facts,
    init_containers: list[Container],
    main_container: Container,
    process: str,
    *,
    host_pid: bool = False,
) -> dict[str, Any]:
    """Return the arguments for `daemon_set`, with NVIDIA's config manager added if the plugin has a configuration.

    The manager selects the configuration for its node, and signals `process` when that changes.
    """
    config = spec.device_plugin.config
    daemon_set_args = {"init_containers": init_containers, "containers": [main_container], "hostPID": host_pid or None}
    if not config.name:
        return daemon_set_args
    mounts = [
        config_map_mount(config.name, facts.config_maps.get(config.name, {}), _AVAILABLE_CONFIGS_DIR),
        empty_dir("/config"),
    ]

    def config_manager(name: str, *, is_sidecar: bool) -> Container:
        env: Env = {
            "ONESHOT": "false" if is_sidecar else "true",
            "KUBECONFIG": "",
            "NODE_NAME": NODE_NAME,
            "NODE_LABEL": _CONFIG_LABEL,
            "CONFIG_FILE_SRCDIR": _AVAILABLE_CONFIGS_DIR,
            "CONFIG_FILE_DST": _CONFIG_FILE,
            "DEFAULT_CONFIG": config.default,
            "FALLBACK_STRATEGIES": "empty",
            "SEND_SIGNAL": "true" if is_sidecar else "false",
            "SIGNAL": "1" if is_sidecar else "",
            "PROCESS_TO_SIGNAL": process if is_sidecar else "",
        }
        return Container(
            name,
            spec.device_plugin,
            command=["config-manager"],
            env=env,
            mounts=mounts,
            resources=main_container.resources,
            security_context=PRIVILEGED if is_sidecar else {},
        )

    configured_container = replace(
        main_container,
        env={"CONFIG_FILE": _CONFIG_FILE, **main_container.env},
        mounts=[*main_container.mounts, *mounts],
    )
    return daemon_set_args | {
        "init_containers": [*init_containers, config_manager("config-manager-init", is_sidecar=False)],
        "containers": [configured_container, config_manager("config-manager", is_sidecar=True)],
        "shareProcessNamespace": None if host_pid else True,
    }
