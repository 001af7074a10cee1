"""Runs a cluster module's task, in the controller's process or as a module on another host."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ._data import Json
from ._errors import FleetError
from ._run import Run
from ._secrets import HIDDEN, credentials_in, scrubbed

Task = Callable[[Mapping[str, Any], Run], Json]

MISSING_PACKAGE = (
    "The Python package {name} is missing from {python}. Install the collection's meta/requirements.txt there: "
    "{python} -m pip install 'kubernetes>=37' 'pydantic>=2.11' PyYAML"
)


def perform(load: Callable[[], Task], params: Mapping[str, Any], run: Run) -> Json:
    """The task's result. `load` imports the task, which is where a missing package shows."""
    secrets = {*run.secrets, *credentials_in(params)}
    try:
        task = load()
    except ImportError as error:
        return {"failed": True, "msg": MISSING_PACKAGE.format(name=error.name, python=sys.executable)}
    try:
        result = task(
            params, Run(run.check_mode, run.diff, lambda line: run.progress(scrubbed(line, secrets)), secrets)
        )
    except FleetError as error:
        result = {"failed": True, "changed": False, "msg": str(error)}
    return dict(scrubbed(result, secrets))


def run_as_module(module: AnsibleModule, load: Callable[[], Task]) -> None:
    params = dict(module.params)
    # Ansible would hide every word of an inline kubeconfig, "default" included, wherever it occurs in the result.
    module.no_log_values.intersection_update(credentials_in(params))
    module.params["kubeconfig"] = params["kubeconfig"] and HIDDEN
    module.params.pop("spec", None)
    result = perform(load, params, Run(module.check_mode, module._diff))
    for warning in result.pop("warnings", []):
        module.warn(warning)
    if result.pop("failed", False):
        module.fail_json(**result)
    module.exit_json(**result)
