"""The validator of the DRA stack, whose pod is ready once a claim has yielded a working GPU."""

from __future__ import annotations

from dataclasses import replace

from ..._api.gpu_cluster import GpuClusterSpec
from ..base import scripts
from ..base.containers import COMPONENT, Container
from ..base.daemon_set import GPU_PRESENT, daemon_set, deploy_label, update_strategy
from ..base.gpu_access import admin_claim
from ..base.operand import Facts, Operand, WantedServiceAccount
from ..validator import VALIDATOR
from .kubelet_plugin import on_nodes_with_any

DRA_VALIDATOR = "dra-validator"
_NAME = "nvidia-dra-validator"


def dra_validator(spec: GpuClusterSpec, facts: Facts) -> Operand:
    section, policy = spec.validator, spec.as_policy()
    gpu = admin_claim(facts, f"{_NAME}-gpu", "validation-gpu", allocationMode="ExactCount", count=1)
    main = Container(_NAME, section, ["sh", "-c", scripts.HOLD_VALIDATOR], resources=section.resources, security={})
    # The claim brings nvidia-smi with it.
    trial = replace(main, name="gpu-validation", command=["sh", "-c", "nvidia-smi -L"], claim=gpu.claim)
    pods = daemon_set(
        _NAME,
        policy,
        facts,
        section,
        nodes=deploy_label(DRA_VALIDATOR),
        selector={"app": None, "app.kubernetes.io/name": _NAME},
        # NVIDIA's tools find a node's validator by this name.
        labels={"app": "nvidia-operator-validator", COMPONENT: _NAME},
        init=[trial],
        containers=[main],
        strategy=update_strategy(policy, "100%"),
        affinity=on_nodes_with_any({GPU_PRESENT: "true"}),
        **gpu.pod,
    )
    return Operand(
        VALIDATOR, [*gpu.objects, pods], [WantedServiceAccount.chosen("validator", section.service_account, _NAME)]
    )
