"""This module is the task of the operator role's private module, which installs the CRDs and the Deployment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from ..._ansible.argument_specs import REPLAY_ARGS
from ..._api.pods import Resources
from ..._api.scalars import (
    Address,
    Count,
    DnsLabel,
    ImageName,
    IntOrPercent,
    Labels,
    LeaseSeconds,
    NonZeroPort,
    Text,
    matching,
)
from ..._common.context import TaskContext
from ..._common.data import Json, compact, dig
from ..._common.errors import FleetError
from ..._controllers.workloads.crds import plan_crds
from ..._engine.options import WaitingOptions
from ..._engine.plan import Planner
from ..._engine.reconcile import reconcile
from ..._engine.result import ReconcileResult
from ..._k8s.connection import connect
from ..._values.parse import validate_options
from .monitoring import Monitoring
from .objects import DEFAULT_RESOURCES, OperatorSettings
from .planner import plan_deployment, plan_removal

# These are the types of the role's variables, without their prefix `operator_`.
_VARIABLE_TYPES = {
    "namespace": DnsLabel,
    "image": ImageName,
    "replicas": Count,
    "resources": Resources,
    "environment": dict[Annotated[Text, matching(r"(?a)[A-Za-z_]\w*", "a variable's name")], Text],
    "pod_template": Json,
    "listen_address": Address,
    "listen_port": NonZeroPort,
    "lease_namespace": DnsLabel,
    "lease_duration": LeaseSeconds,
    "quarantine": bool,
    "quarantine_limit": IntOrPercent,
    "monitoring": bool,
    "monitoring_labels": Labels,
    "docs_url": Annotated[
        Text, matching(r"https?://[^\s#?{}]+", "the address of a folder, such as https://example.com/docs")
    ],
}
_DEFAULTS = {
    **{name: spec.get("default") for name, spec in REPLAY_ARGS["argument_spec"].items()},
    # A pod's probes come from outside it.
    "listen_address": "::",
    "replicas": 1,
    "resources": DEFAULT_RESOURCES,
    "environment": {},
    "pod_template": {},
    "monitoring": True,
    "monitoring_labels": {},
    "docs_url": "",
}


@dataclass(frozen=True, kw_only=True)
class OperatorOptions(WaitingOptions):
    state: Literal["present", "absent"]
    # Without these settings, only the CRDs are installed.
    deployment: OperatorSettings | None = None
    monitoring: Monitoring | None = None
    namespace: str = ""

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> OperatorOptions:
        if params["deployment"] is None:
            return cls._build(params)
        given = _DEFAULTS | params["deployment"]
        checked = validate_options(
            **{f"operator_{name}": (given.get(name), kind) for name, kind in _VARIABLE_TYPES.items()}
        )
        values = {name: checked[f"operator_{name}"] for name in _VARIABLE_TYPES}
        namespace, resources = values.pop("namespace"), values.pop("resources")
        labels, docs_url, monitoring = values.pop("monitoring_labels"), values.pop("docs_url"), None
        # The role reads the two files, since a module that runs on another host has none of the collection's.
        if values.pop("monitoring") and (files := given.get("files")):
            monitoring = Monitoring(files["rules"], files["dashboard"], labels, docs_url)
        deployment = OperatorSettings(resources=compact(**resources.dump()) if resources else {}, **values)
        if params["state"] == "present":
            _check_deployment(deployment)
        return cls._build(params, deployment=deployment, monitoring=monitoring, namespace=namespace)


def run_operator(params: Mapping[str, Any], context: TaskContext) -> ReconcileResult:
    options = OperatorOptions.from_params(params)
    with connect(options.connection, context) as client:
        outcome = reconcile(
            client,
            _choose_planner(options),
            context,
            wait=options.wait,
            timeout=options.wait_timeout,
            # Our operator has to be removable once the GPU Operator is back.
            beside_gpu_operator=options.state == "absent",
        )
    return ReconcileResult.of(outcome, context)


def _choose_planner(options: OperatorOptions) -> Planner:
    if options.deployment is None:
        return plan_crds
    if options.state == "absent":
        return partial(plan_removal, options.deployment.lease_namespace)
    return partial(plan_deployment, options.deployment, options.monitoring, options.namespace)


def _check_deployment(deployment: OperatorSettings) -> None:
    if not deployment.image:
        raise FleetError(
            "operator_image is not set. Build the collection's image/Containerfile, push it, and name it there. "
            "Nothing was changed."
        )
    if dig(deployment.pod_template, "spec", "containers") is not None:
        raise FleetError(
            "operator_pod_template cannot hold containers, since a list is replaced whole. Set operator_image, "
            "operator_resources or operator_environment. Nothing was changed."
        )
