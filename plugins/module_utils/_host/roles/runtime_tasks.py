"""This module implements the module container_runtime, from its options to its result."""

from __future__ import annotations

import sys

from ansible.module_utils.basic import AnsibleModule

from ..base import Json
from . import runtimes
from .runtime_config import RuntimeOptions
from .service_tasks import find_holders


def run_container_runtime(module: AnsibleModule) -> Json:
    params = module.params
    sys.path.append(params["tomlkit"])
    options = RuntimeOptions(params["state"] == "present", params["set_as_default"])
    steps = []
    for runtime in runtimes.find_runtimes(params["names"], options, is_new=params["toolkit_is_new"]):
        if not (work := runtime.describe_work()):
            continue
        if runtime.restarts and not params["allow_disruption"]:
            holders = find_holders(params["nvml_binding"], params["timeout"])
            runtime.disruption(holders).refuse(params["consent_variable"] or "")
        if not module.check_mode:
            runtimes.configure(runtime, params["restart_timeout"])
        steps.append(work)
    return {"changed": bool(steps), "steps": steps}
