"""This module builds the validator, which checks the driver, toolkit, CUDA and device plugin on each node."""

from __future__ import annotations

from .._api.cluster_policy import ClusterPolicySpec
from .._api.operands import Validator
from .base import scripts
from .base.containers import (
    AS_ROOT,
    NODE_NAME,
    POD_NAMESPACE,
    PRIVILEGED,
    Container,
    Env,
    env_of,
    pre_stop_hook,
    shell,
)
from .base.daemon_set import daemon_set, deploy_label, runtime_class
from .base.init_containers import MARKERS_BIDIRECTIONAL, await_daemons, validate_driver, validation_stage
from .base.operand import Facts, Operand, WantedServiceAccount
from .base.resources import READ, READ_NODES, RUN_PRIVILEGED, rbac_objects, rule

VALIDATOR = "validator"
# NVIDIA's binary looks for the DaemonSet by this name, and runs its test pods as the ServiceAccount of this name.
_NAME = "nvidia-operator-validator"
_ALL_VERBS = f"create {READ} update patch delete"


def validator(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.validator
    test_pod_env: Env = {
        "WITH_WAIT": "false",
        "NODE_NAME": NODE_NAME,
        "OPERATOR_NAMESPACE": POD_NAMESPACE,
        "VALIDATOR_IMAGE": section.reference,
        "VALIDATOR_IMAGE_PULL_POLICY": section.image_pull_policy,
        "VALIDATOR_IMAGE_PULL_SECRETS": ",".join(section.image_pull_secrets) or None,
        "VALIDATOR_RUNTIME_CLASS": runtime_class(spec, facts),
    }
    stages = [
        await_daemons(section, section.resources),
        validate_driver(spec),
        validation_stage(spec, "toolkit", section.toolkit, {"WITH_WAIT": "false", "NVIDIA_VISIBLE_DEVICES": "all"}),
        validation_stage(spec, "cuda", section.cuda, test_pod_env),
    ]
    if spec.device_plugin.enabled:
        env = {**test_pod_env, "WITH_WORKLOAD": "false", "MIG_STRATEGY": spec.mig.strategy}
        stages.append(validation_stage(spec, "plugin", section.plugin, env))
    main_container = sleep_container(_NAME, section, scripts.STOP_VALIDATOR)
    service_account = WantedServiceAccount.from_spec("validator", section.service_account, _NAME)
    service_accounts = [service_account]
    if service_account.name != _NAME:
        service_accounts.append(WantedServiceAccount.fixed(_NAME))
    return Operand(
        VALIDATOR,
        [
            *rbac_objects(
                _NAME,
                facts,
                role_rules=[RUN_PRIVILEGED, rule("", "pods", _ALL_VERBS), rule("apps", "daemonsets", READ)],
                cluster_rules=[
                    READ_NODES,
                    rule("nvidia.com", "clusterpolicies/finalizers nvidiadrivers/finalizers", _ALL_VERBS),
                ],
            ),
            daemon_set(
                _NAME,
                spec,
                facts,
                section,
                node_selector=deploy_label("operator-validator"),
                selector={"app.kubernetes.io/part-of": "gpu-operator"},
                init_containers=stages,
                containers=[main_container],
                gpu_container="toolkit-validation",
            ),
        ],
        service_accounts,
    )


def sleep_container(name: str, section: Validator, stop_script: str) -> Container:
    """Return a container that only sleeps, which keeps the pod ready after its init containers have passed."""
    return Container(
        name,
        section,
        command=["sh", "-c"],
        args=section.args or [scripts.HOLD_VALIDATOR],
        env=env_of(section.env),
        mounts=[MARKERS_BIDIRECTIONAL],
        resources=section.resources,
        security_context=PRIVILEGED | AS_ROOT,
        extra_fields=pre_stop_hook(*shell(stop_script)),
    )
