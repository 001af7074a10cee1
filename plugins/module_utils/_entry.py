"""Runs a cluster module's task, in the controller's process or as a module on another host."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ._data import Json, major_minor
from ._errors import FleetError
from ._run import Run
from ._secrets import HIDDEN, credentials_in, scrubbed

Task = Callable[[Mapping[str, Any], Run], Json]

# Older ones import, and then misread the spec or drop the credentials.
_OLDEST = {"kubernetes": (37, 0), "pydantic": (2, 14)}


def perform(load: Callable[[], Task], params: Mapping[str, Any], run: Run) -> Json:
    """The task's result. `load` imports the task, which is where a missing package shows."""
    secrets = {*run.secrets, *credentials_in(params)}
    try:
        discreet = replace(run, progress=lambda line: run.progress(scrubbed(line, secrets)), secrets=secrets)
        result = _checked(load)(params, discreet)
    except FleetError as error:
        result = {"failed": True, "changed": False, "msg": str(error)}
    return dict(scrubbed(result, secrets))


def _checked(load: Callable[[], Task]) -> Task:
    try:
        task = load()
    except ImportError as error:
        raise _package_error(str(error.name), "missing or too old") from error
    for name, oldest in _OLDEST.items():
        if name in sys.modules and major_minor(version := sys.modules[name].__version__) < oldest:
            raise _package_error(name, f"too old ({version})")
    return task


def _package_error(name: str, state: str) -> FleetError:
    wanted = " ".join(f"'{package}>={major}.{minor}'" for package, (major, minor) in _OLDEST.items())
    wanted += " prometheus-client" * name.startswith("prometheus_client")
    return FleetError(f"The Python package {name} is {state}. Run: {sys.executable} -m pip install {wanted}")


def run_as_module(module: AnsibleModule, load: Callable[[], Task]) -> None:
    params = dict(module.params)
    # Ansible would hide every word of an inline kubeconfig, "default" included, wherever it occurs in the result.
    module.no_log_values.intersection_update(credentials_in(params))
    if params.get("kubeconfig"):
        module.params["kubeconfig"] = HIDDEN
    module.params.pop("spec", None)
    result = perform(load, params, Run(module.check_mode, module._diff))
    for warning in result.pop("warnings", []):
        module.warn(warning)
    if result.pop("failed", False):
        module.fail_json(**result)
    module.exit_json(**result)
