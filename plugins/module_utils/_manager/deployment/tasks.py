"""The operator role's own module, from its options to its result."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from ..._ansible.argument_specs import REPLAY
from ..._api.pods import Resources
from ..._api.scalars import Address, Count, FixedPort, ImageName, LeaseSeconds, ShortName, Text, matching
from ..._common.context import TaskContext
from ..._common.data import Json, dig
from ..._common.errors import FleetError
from ..._controllers.workloads.crds import plan_crds
from ..._engine.reconcile import Planner, reconcile
from ..._engine.result import as_result
from ..._k8s.connection import connect
from ..._values.parse import check_options
from .objects import RESOURCES
from .planner import plan_deployment, plan_removal
from .settings import OperatorPod

_VARIABLES = {
    "namespace": ShortName,
    "image": ImageName,
    "replicas": Count,
    "resources": Resources,
    "environment": dict[Annotated[Text, matching(r"(?a)[A-Za-z_]\w*", "a variable's name")], Text],
    "pod_template": Json,
    "listen_address": Address,
    "listen_port": FixedPort,
    "lease_namespace": ShortName,
    "lease_duration": LeaseSeconds,
}
_DEFAULTS = {name: option.get("default") for name, option in REPLAY["argument_spec"].items()}
# A pod's probes come from outside it.
_DEFAULTS |= {"listen_address": "::", "replicas": 1, "resources": RESOURCES, "environment": {}, "pod_template": {}}


def run_operator(params: Mapping[str, Any], options: TaskContext) -> Json:
    planner = plan_crds if params["deployment"] is None else _planner(params["deployment"], params["state"])
    with connect(params, options) as client:
        # Ours has to be removable once the GPU Operator is back.
        is_removal = params["state"] == "absent"
        outcome = reconcile(
            client,
            planner,
            options,
            wait=params["wait"],
            timeout=params["wait_timeout"],
            beside_gpu_operator=is_removal,
        )
    return as_result(outcome, options)


def _planner(given: Json, state: str) -> Planner:
    checked = check_options(
        **{f"operator_{name}": (given.get(name, _DEFAULTS.get(name)), form) for name, form in _VARIABLES.items()}
    )
    values = {name: checked[f"operator_{name}"] for name in _VARIABLES}
    if state == "absent":
        return partial(plan_removal, values["lease_namespace"])
    if not values["image"]:
        raise FleetError(
            "operator_image is not set. Build the collection's image/Containerfile, push it, and name it there. "
            "Nothing was changed."
        )
    if dig(values["pod_template"], "spec", "containers") is not None:
        raise FleetError(
            "operator_pod_template cannot hold containers, since a list is replaced whole. Set operator_image, "
            "operator_resources or operator_environment. Nothing was changed."
        )
    namespace, resources = values.pop("namespace"), values.pop("resources").dump()
    pod = OperatorPod(resources={part: one for part, one in resources.items() if one}, **values)
    return partial(plan_deployment, pod, namespace or "")
