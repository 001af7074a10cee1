"""The device plugin's configuration, as the plugin, its MPS daemon and GPU feature discovery all read it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import yaml

from .._api.cluster_policy import ClusterPolicySpec
from .._common.data import dig
from .base.containers import NODE_NAME, PRIVILEGED, Container, Env, config_dir, scratch
from .base.operand import Facts, Files

_CONFIG_FILE = "/config/config.yaml"
_CHOICES = "/available-configs"
_CONFIG_LABEL = "nvidia.com/device-plugin.config"


def mig_env(spec: ClusterPolicySpec) -> Env:
    strategy = spec.mig.strategy
    return {"MIG_STRATEGY": strategy, "NVIDIA_MIG_MONITOR_DEVICES": None if strategy == "none" else "all"}


def shares_by_mps(spec: ClusterPolicySpec, config_maps: Mapping[str, Files], node_labels: Mapping[str, str]) -> bool:
    """Whether the configuration that the node would get has MPS on."""
    config = spec.device_plugin.config
    text = config_maps.get(config.name, {}).get(node_labels.get(_CONFIG_LABEL) or config.default, "")
    try:
        return bool(dig(yaml.safe_load(text), "sharing", "mps", "resources"))
    except yaml.YAMLError:
        return False


def with_config_manager(
    spec: ClusterPolicySpec,
    facts: Facts,
    init: list[Container],
    main: Container,
    process: str,
    *,
    host_pid: bool = False,
) -> dict[str, Any]:
    """Arguments for `daemon_set`. A manager picks the node's configuration, and signals `process` on a change."""
    config = spec.device_plugin.config
    pod = {"init": init, "containers": [main], "hostPID": host_pid or None}
    if not config.name:
        return pod
    mounts = [config_dir(config.name, facts.config_maps.get(config.name, {}), _CHOICES), scratch("/config")]

    def manager(name: str, *, stays: bool) -> Container:
        env: Env = {
            "ONESHOT": "false" if stays else "true",
            "KUBECONFIG": "",
            "NODE_NAME": NODE_NAME,
            "NODE_LABEL": _CONFIG_LABEL,
            "CONFIG_FILE_SRCDIR": _CHOICES,
            "CONFIG_FILE_DST": _CONFIG_FILE,
            "DEFAULT_CONFIG": config.default,
            "FALLBACK_STRATEGIES": "empty",
            "SEND_SIGNAL": "true" if stays else "false",
            "SIGNAL": "1" if stays else "",
            "PROCESS_TO_SIGNAL": process if stays else "",
        }
        return Container(
            name,
            spec.device_plugin,
            command=["config-manager"],
            env=env,
            mounts=mounts,
            resources=main.resources,
            security=PRIVILEGED if stays else {},
        )

    configured = replace(main, env={"CONFIG_FILE": _CONFIG_FILE, **main.env}, mounts=[*main.mounts, *mounts])
    return pod | {
        "init": [*init, manager("config-manager-init", stays=False)],
        "containers": [configured, manager("config-manager", stays=True)],
        "shareProcessNamespace": None if host_pid else True,
    }
