"""This module runs a cluster module's task, in the controller's process or as a module on another host."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from .._common.context import ClusterInfo, TaskContext
from .._common.data import Json, dig, major_minor
from .._common.errors import KUBERNETES_REQUIREMENT, FleetError, missing_package
from .._common.secrets import REDACTED, redact
from .._engine.task import Task, TaskResult
from .._k8s.options import ConnectionOptions

# Older versions import without an error, and then misread the spec or drop the credentials.
_MINIMUM_VERSIONS = {"pydantic": "2.14", "urllib3": "2.3"}


def run_task(load_task: Callable[[], Task], params: Mapping[str, Any], context: TaskContext) -> Json:
    """Return the task's result without any secret. `load_task` imports it, which is where a missing package shows."""
    secrets = context.secrets | ConnectionOptions.from_params(params).credentials
    clusters: list[ClusterInfo] = []

    def log_progress(line: str) -> None:
        context.progress(redact(line, secrets))

    def on_connect(cluster: ClusterInfo) -> None:
        if cluster not in clusters:
            clusters.append(cluster)
            (context.name_cluster or context.progress)(redact(str(cluster), secrets))

    try:
        task = load_task()
        _check_package_versions()
        # This import needs pydantic, so it has to be inside the `try`.
        from .._engine.vault import without_public_values

        secrets |= without_public_values(context.vaulted)
        result = task(params, replace(context, progress=log_progress, secrets=secrets, on_connect=on_connect))
    except FleetError as error:
        result = TaskResult.from_error(error)
    except ImportError as error:
        result = TaskResult.from_error(_package_error(str(error.name), "missing or too old"))
    return dict(redact(_with_cluster(result, clusters[0]) if clusters else result.as_dict(), secrets))


def run_as_module(module: AnsibleModule, load_task: Callable[[], Task]) -> None:
    params = dict(module.params)
    # Ansible would hide every word of an inline kubeconfig, "default" included, wherever it occurs in the result.
    module.no_log_values.intersection_update(ConnectionOptions.from_params(params).credentials)
    if params.get("kubeconfig"):
        module.params["kubeconfig"] = REDACTED
    for name in ("spec", "vaulted"):
        module.params.pop(name, None)
    vaulted = frozenset(dig(params, "vaulted", "values") or ())
    context = TaskContext(module.check_mode, module._diff, vaulted=vaulted, is_verbose=module._verbosity > 0)
    result = run_task(load_task, params, context)
    for warning in result.pop("warnings", []):
        module.warn(warning)
    if result.pop("failed", False):
        module.fail_json(**result)
    module.exit_json(**result)


def _with_cluster(result: TaskResult, cluster: ClusterInfo) -> Json:
    if not cluster.is_verified:
        result.warnings.insert(
            0,
            f"The identity of {cluster.server} is not verified by TLS, so whoever is in between can read the "
            "credentials. Give the cluster's CA as ca_cert, in the kubeconfig or in AWX's credential.",
        )
    return {**result.as_dict(), "cluster": {"context": cluster.context, "server": cluster.server}}


def _check_package_versions() -> None:
    for name, minimum in _MINIMUM_VERSIONS.items():
        if name in sys.modules and major_minor(sys.modules[name].__version__) < major_minor(minimum):
            raise _package_error(name, f"too old ({sys.modules[name].__version__})")


def _package_error(name: str, state: str) -> FleetError:
    requirements = [
        KUBERNETES_REQUIREMENT,
        *(f"'{package}>={version}'" for package, version in _MINIMUM_VERSIONS.items()),
    ]
    if name.startswith("prometheus"):
        requirements.append("prometheus-client")
    return missing_package(name, state, " ".join(requirements))
