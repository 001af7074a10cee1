"""Runs a cluster module's task, in the controller's process or as a module on another host."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from .._common.context import ClusterInfo, TaskContext
from .._common.data import Json, dig, major_minor
from .._common.errors import FleetError, missing_package
from .._common.secrets import HIDDEN, redact
from .._k8s.options import credentials_in

Task = Callable[[Mapping[str, Any], TaskContext], Json]

# Older ones import, and then misread the spec or drop the credentials.
_OLDEST = {"kubernetes": (37, 0), "pydantic": (2, 14), "urllib3": (2, 3)}


def run_task(load: Callable[[], Task], params: Mapping[str, Any], run: TaskContext) -> Json:
    """The task's result. `load` imports the task, which is where a missing package shows."""
    secrets, clusters = {*run.secrets, *credentials_in(params)}, list[ClusterInfo]()

    def show(line: str) -> None:
        run.progress(redact(line, secrets))

    def announce(cluster: ClusterInfo) -> None:
        if cluster not in clusters:
            clusters.append(cluster)
            show(str(cluster))

    try:
        task = _checked(load)
        # This needs pydantic too.
        from .._engine.vault import without_public_values

        secrets |= without_public_values(run.vaulted)
        result = task(params, replace(run, progress=show, secrets=secrets, on_connect=announce))
    except FleetError as error:
        result = {"failed": True, "changed": False, "msg": str(error)}
    except ImportError as error:
        result = {"failed": True, "changed": False, "msg": str(_package_error(str(error.name), "missing or too old"))}
    return dict(redact(_naming(clusters[0], result) if clusters else result, secrets))


def _naming(cluster: ClusterInfo, result: Json) -> Json:
    named = {**result, "cluster": {"context": cluster.context, "server": cluster.server}}
    if cluster.is_verified:
        return named
    warning = (
        f"The identity of {cluster.server} is not verified by TLS, so whoever is in between can read the credentials. "
        "Give the cluster's CA as ca_cert, in the kubeconfig or in AWX's credential."
    )
    return {**named, "warnings": [warning, *result.get("warnings", [])]}


def _checked(load: Callable[[], Task]) -> Task:
    task = load()
    for name, oldest in _OLDEST.items():
        if name in sys.modules and major_minor(version := sys.modules[name].__version__) < oldest:
            raise _package_error(name, f"too old ({version})")
    return task


def _package_error(name: str, state: str) -> FleetError:
    wanted = " ".join(f"'{package}>={major}.{minor}'" for package, (major, minor) in _OLDEST.items())
    return missing_package(name, state, f"{wanted} prometheus-client" if name.startswith("prometheus") else wanted)


def run_as_module(module: AnsibleModule, load: Callable[[], Task]) -> None:
    params = dict(module.params)
    # Ansible would hide every word of an inline kubeconfig, "default" included, wherever it occurs in the result.
    module.no_log_values.intersection_update(credentials_in(params))
    if params.get("kubeconfig"):
        module.params["kubeconfig"] = HIDDEN
    for name in ("spec", "vaulted"):
        module.params.pop(name, None)
    vaulted = frozenset(dig(params, "vaulted", "values") or ())
    result = run_task(load, params, TaskContext(module.check_mode, module._diff, vaulted=vaulted))
    for warning in result.pop("warnings", []):
        module.warn(warning)
    if result.pop("failed", False):
        module.fail_json(**result)
    module.exit_json(**result)
