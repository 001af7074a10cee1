"""The manager that puts the GPUs of Kata's nodes into confidential-computing mode."""

from __future__ import annotations

from ..._api.cluster_policy import ClusterPolicySpec
from ..base import scripts
from ..base.containers import CREATE, NODE_NAME, PRIVILEGED, SELINUX_S0, SYS, Container, before_stopping, env_of, host
from ..base.daemon_set import daemon_set, deploy_label
from ..base.operand import Facts, Layer, Operand, WantedServiceAccount
from ..base.resources import READ, RUN_PRIVILEGED, rbac_objects, rule
from .common import or_small

_NAME = "nvidia-cc-manager"


def cc_manager(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section, sandbox = spec.cc_manager, spec.sandbox_workloads
    main = Container(
        _NAME,
        section,
        args=section.args,
        env={
            "NODE_NAME": NODE_NAME,
            "NVIDIA_VISIBLE_DEVICES": "void",
            "DEFAULT_CC_MODE": section.default_mode,
            **env_of(section.env),
        },
        mounts=[host("/run/nvidia", kind=CREATE), SYS],
        resources=or_small(section.resources),
        security=PRIVILEGED | SELINUX_S0,
        more=before_stopping("/bin/rm", "-f", f"{scripts.VALIDATIONS}/.cc-manager-ctr-ready"),
    )
    pods = daemon_set(
        _NAME,
        spec,
        facts,
        section,
        nodes=deploy_label("cc-manager"),
        selector={"app": None, "name": _NAME},
        containers=[main],
    )
    local, cluster = [RUN_PRIVILEGED, rule("", "pods", READ)], [rule("", "nodes", f"{READ} patch")]
    return Operand(
        "cc-manager",
        [*rbac_objects(_NAME, facts, local=local, cluster=cluster), pods],
        [WantedServiceAccount.chosen("ccManager", section.service_account, _NAME)],
        enabled=sandbox.enabled and section.enabled and sandbox.mode == "kata",
        layer=Layer.RUNTIME,
        # A change of mode resets the GPUs.
        holds_gpus=True,
    )
