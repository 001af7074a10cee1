"""This module builds the CC manager, which sets the confidential computing mode of the GPUs on Kata nodes."""

from __future__ import annotations

from ..._api import image_versions as versions
from ..._api.cluster_policy import ClusterPolicySpec
from ..base import scripts
from ..base.containers import (
    DIRECTORY_OR_CREATE,
    NODE_NAME,
    PRIVILEGED,
    SELINUX_S0,
    SYS,
    Container,
    env_of,
    host_path,
    pre_stop_hook,
)
from ..base.daemon_set import daemon_set, deploy_label
from ..base.operand import Facts, Layer, Operand, WantedServiceAccount
from ..base.resources import READ, RUN_PRIVILEGED, rbac_objects, rule
from .common import resources_or_default

_NAME = "nvidia-cc-manager"
# An older manager is told which GPUs and nodes can do confidential computing.
_DEVICE_IDS_ENV = "CC_CAPABLE_DEVICE_IDS"
_DEVICE_IDS = "0x2322,0x2324,0x2330,0x2331,0x2339,0x233d"  # H100, H800
_CAPABLE_NODES = {"nvidia.com/cc.capable": "true"}


def cc_manager(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.cc_manager
    sandbox = spec.sandbox_workloads
    is_older = versions.predates(section.reference, versions.CC_MANAGER_FINDS_CAPABLE_GPUS)
    # The charts up to 25.10 have no Kata mode, and always list the device IDs. A pinned version alone does not start
    # the manager, because our defaults would switch confidential computing on.
    is_from_older_chart = is_older and _DEVICE_IDS_ENV in env_of(section.env)
    main_container = Container(
        _NAME,
        section,
        args=section.args,
        env={
            "NODE_NAME": NODE_NAME,
            "NVIDIA_VISIBLE_DEVICES": "void",
            "DEFAULT_CC_MODE": section.default_mode,
            _DEVICE_IDS_ENV: _DEVICE_IDS if is_older else None,
            **env_of(section.env),
        },
        mounts=[host_path("/run/nvidia", path_type=DIRECTORY_OR_CREATE), SYS],
        resources=resources_or_default(section.resources),
        security_context=PRIVILEGED | SELINUX_S0,
        extra_fields=pre_stop_hook("/bin/rm", "-f", f"{scripts.VALIDATIONS}/.cc-manager-ctr-ready"),
    )
    workload = daemon_set(
        _NAME,
        spec,
        facts,
        section,
        node_selector=deploy_label("cc-manager") | (_CAPABLE_NODES if is_older else {}),
        selector={"app": None, "name": _NAME},
        containers=[main_container],
    )
    role_rules = [RUN_PRIVILEGED, rule("", "pods", READ)]
    cluster_rules = [rule("", "nodes", f"{READ} patch")]
    return Operand(
        "cc-manager",
        [*rbac_objects(_NAME, facts, role_rules=role_rules, cluster_rules=cluster_rules), workload],
        [WantedServiceAccount.from_spec("ccManager", section.service_account, _NAME)],
        enabled=sandbox.enabled and section.enabled and (sandbox.mode == "kata" or is_from_older_chart),
        layer=Layer.RUNTIME,
        # A change of mode resets the GPUs.
        holds_gpus=True,
    )
