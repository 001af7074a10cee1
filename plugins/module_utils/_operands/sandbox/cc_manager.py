"""The manager that puts the GPUs of Kata's nodes into confidential-computing mode."""

from __future__ import annotations

from ..._spec.cluster_policy import ClusterPolicySpec
from .. import scripts
from ..containers import (
    CREATE,
    NODE_NAME,
    PRIVILEGED,
    SELINUX_S0,
    SYS,
    Container,
    before_stopping,
    env_of,
    host,
)
from ..daemon_set import daemon_set, deploy_label
from ..operand import Account, Facts, Layer, Operand
from ..resources import READ, RUN_PRIVILEGED, rights, rule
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
        [*rights(_NAME, facts, local=local, cluster=cluster), pods],
        [Account.chosen("ccManager", section.service_account, _NAME)],
        enabled=sandbox.enabled and section.enabled and sandbox.mode == "kata",
        layer=Layer.RUNTIME,
        # A change of mode resets the GPUs.
        holds_gpus=True,
    )
