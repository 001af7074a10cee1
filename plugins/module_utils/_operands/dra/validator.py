"""This module builds the DRA validator, whose pod becomes ready once a claim has given it a working GPU."""

from __future__ import annotations

from dataclasses import replace

from ..._api.gpu_cluster import GpuClusterSpec
from ..base import scripts
from ..base.containers import COMPONENT_LABEL, Container
from ..base.daemon_set import GPU_PRESENT_LABEL, daemon_set, deploy_label, update_strategy
from ..base.gpu_access import admin_claim
from ..base.operand import Facts, Operand, WantedServiceAccount
from ..validator import VALIDATOR
from .common import DRA_VALIDATOR
from .kubelet_plugin import any_label_affinity

_NAME = "nvidia-dra-validator"


def dra_validator(spec: GpuClusterSpec, facts: Facts) -> Operand:
    section = spec.validator
    policy = spec.as_policy()
    gpu_access = admin_claim(facts, f"{_NAME}-gpu", "validation-gpu", allocationMode="ExactCount", count=1)
    main_container = Container(
        _NAME, section, ["sh", "-c", scripts.HOLD_VALIDATOR], resources=section.resources, security_context={}
    )
    # The DRA driver injects nvidia-smi along with the claimed GPU.
    validation = replace(
        main_container, name="gpu-validation", command=["sh", "-c", "nvidia-smi -L"], claim=gpu_access.claim
    )
    workload = daemon_set(
        _NAME,
        policy,
        facts,
        section,
        node_selector=deploy_label(DRA_VALIDATOR),
        selector={"app": None, "app.kubernetes.io/name": _NAME},
        # NVIDIA's tools find a node's validator by this `app` label.
        labels={"app": "nvidia-operator-validator", COMPONENT_LABEL: _NAME},
        init_containers=[validation],
        containers=[main_container],
        strategy=update_strategy(policy, "100%"),
        affinity=any_label_affinity({GPU_PRESENT_LABEL: "true"}),
        **gpu_access.daemon_set_args,
    )
    return Operand(
        VALIDATOR,
        [*gpu_access.objects, workload],
        [WantedServiceAccount.from_spec("validator", section.service_account, _NAME)],
    )
