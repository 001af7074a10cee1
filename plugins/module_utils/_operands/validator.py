"""The validator, which proves on each node that the driver, the toolkit, CUDA and the device plugin work."""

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
    before_stopping,
    env_of,
    shell,
)
from .base.daemon_set import daemon_set, deploy_label, runtime_class
from .base.init_containers import MARKERS, await_daemons, validate_driver, validation_stage
from .base.operand import Facts, Operand, WantedServiceAccount
from .base.resources import READ, READ_NODES, RUN_PRIVILEGED, rbac_objects, rule

VALIDATOR = "validator"
# NVIDIA's binary looks for the DaemonSet by this name, and runs its test pods as this account.
_NAME = "nvidia-operator-validator"
_WRITE = f"create {READ} update patch delete"


def validator(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.validator
    runs_test_pod: Env = {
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
        validation_stage(spec, "cuda", section.cuda, runs_test_pod),
    ]
    if spec.device_plugin.enabled:
        env = {**runs_test_pod, "WITH_WORKLOAD": "false", "MIG_STRATEGY": spec.mig.strategy}
        stages.append(validation_stage(spec, "plugin", section.plugin, env))
    main = holding(_NAME, section, scripts.STOP_VALIDATOR)
    account = WantedServiceAccount.chosen("validator", section.service_account, _NAME)
    for_test_pods = [] if account.name == _NAME else [WantedServiceAccount.fixed(_NAME)]
    return Operand(
        VALIDATOR,
        [
            *rbac_objects(
                _NAME,
                facts,
                local=[RUN_PRIVILEGED, rule("", "pods", _WRITE), rule("apps", "daemonsets", READ)],
                cluster=[READ_NODES, rule("nvidia.com", "clusterpolicies/finalizers nvidiadrivers/finalizers", _WRITE)],
            ),
            daemon_set(
                _NAME,
                spec,
                facts,
                section,
                nodes=deploy_label("operator-validator"),
                selector={"app.kubernetes.io/part-of": "gpu-operator"},
                init=stages,
                containers=[main],
                gpus_for="toolkit-validation",
            ),
        ],
        [account, *for_test_pods],
    )


def holding(name: str, section: Validator, on_stop: str) -> Container:
    """Keeps a pod ready once its stages have passed."""
    return Container(
        name,
        section,
        command=["sh", "-c"],
        args=section.args or [scripts.HOLD_VALIDATOR],
        env=env_of(section.env),
        mounts=[MARKERS],
        resources=section.resources,
        security=PRIVILEGED | AS_ROOT,
        more=before_stopping(*shell(on_stop)),
    )
