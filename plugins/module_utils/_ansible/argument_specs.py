"""This module holds the argument specs. It imports no third-party package, so a missing one can be reported."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.module_utils.errors import UnsupportedError

from .._common.errors import FleetError
from .._common.limits import refuse_oversized
from .._k8s.names import OPERATOR_NAME
from .._k8s.options import CONNECTION, OptionSpecs


def _wait_options(*, wait: bool = False, timeout: int = 1800) -> OptionSpecs:
    return {"wait": {"type": "bool", "default": wait}, "wait_timeout": {"type": "int", "default": timeout}}


# These options shape a rollout. One that is left out stays as it is stored, so none has a default.
_ROLLOUT_OPTIONS: dict[str, Any] = {
    "node_selector": {"type": "raw"},
    "canary": {"type": "list", "elements": "str"},
    "order": {"type": "list", "elements": "str"},
    "topology_key": {"type": "str", "no_log": False},
    "rollback": {"type": "bool"},
    "waves": {"type": "list", "elements": "raw"},
    "soak": {"type": "str"},
    "max_failures": {"type": "raw"},
    "windows": {"type": "raw"},
    "freezes": {"type": "list", "elements": "raw"},
    "state": {"type": "str", "choices": ["running", "paused", "aborted"]},
    "plan": {"type": "raw"},
}

# cluster_policy and nvidia_driver take these arguments, and the next two specs extend them.
RESOURCE_ARGS: dict[str, Any] = {
    "argument_spec": {
        **CONNECTION,
        **_wait_options(),
        "name": {"type": "str"},
        "namespace": {"type": "str"},
        "spec": {"type": "dict"},
        "src": {"type": "path"},
        "vaulted": {"type": "dict", "no_log": True},
        "state": {"type": "str", "default": "present", "choices": ["present", "absent", "reconciled", "released"]},
        "takeover": {"type": "bool", "default": False},
        "reset_defaults": {"type": "bool", "default": False},
        "strict": {"type": "bool", "default": True},
        "force": {"type": "bool", "default": False},
        "max_unready": {"type": "raw", "default": 0},
        "rollout": {"type": "dict", "options": _ROLLOUT_OPTIONS},
    },
    "mutually_exclusive": [("spec", "src")],
}

OPERANDS_ARGS: dict[str, Any] = {
    **RESOURCE_ARGS,
    "argument_spec": {
        **RESOURCE_ARGS["argument_spec"],
        "stored_specs": {"type": "dict"},
        "unready_baseline": {"type": "dict"},
    },
}

GPU_CLUSTER_ARGS: dict[str, Any] = {
    **RESOURCE_ARGS,
    "argument_spec": {**RESOURCE_ARGS["argument_spec"], "additional_namespaces": {"type": "list", "elements": "str"}},
}

COMPUTE_DOMAIN_ARGS: dict[str, Any] = {
    "argument_spec": {
        **CONNECTION,
        **_wait_options(),
        **{name: RESOURCE_ARGS["argument_spec"][name] for name in ("name", "namespace", "spec", "force")},
        "state": {"type": "str", "default": "present", "choices": ["present", "absent", "reconciled"]},
    },
}

DRIVER_UPGRADE_ARGS: dict[str, Any] = {
    "argument_spec": {
        **CONNECTION,
        **_wait_options(wait=True, timeout=86400),
        **_ROLLOUT_OPTIONS,
        "only_auto": {"type": "bool", "default": False},
        "max_unready": RESOURCE_ARGS["argument_spec"]["max_unready"],
    },
}

# The action plugin supplies `hosts`, `memory` and `run_id`.
HOST_ROLLOUT_ARGS: dict[str, Any] = {
    "argument_spec": {
        **CONNECTION,
        **_ROLLOUT_OPTIONS,
        "action": {"type": "str", "required": True, "choices": ["HostDriver", "Maintenance"]},
        "work": {"type": "dict", "default": {}},
        "serial": {"type": "raw", "default": 1},
        "health_checks": {"type": "raw"},
        "wait_timeout": {"type": "int", "default": 86400},
    },
}

AIRGAP_INFO_ARGS: dict[str, Any] = {
    "argument_spec": {
        **{name: RESOURCE_ARGS["argument_spec"][name] for name in ("spec", "src", "strict", "vaulted")},
        "systems": {"type": "list", "elements": "str", "default": []},
        "architecture": {"type": "str", "default": "x86_64", "choices": ["x86_64", "aarch64"]},
        "driver_version": {"type": "raw"},
        "driver_kernel_modules": {"type": "str", "default": "auto", "choices": ["auto", "open", "proprietary"]},
        "driver_source": {"type": "str", "default": "auto", "choices": ["auto", "nvidia", "distribution"]},
    },
    "mutually_exclusive": [("spec", "src")],
}

INVENTORY_ARGS: dict[str, Any] = {"argument_spec": {**CONNECTION, "node_selector": {"type": "raw"}}}

FLEET_INFO_ARGS: dict[str, Any] = {
    "argument_spec": {**INVENTORY_ARGS["argument_spec"], "hosts": {"type": "dict"}, "host_reports": {"type": "dict"}}
}

SUPPORT_BUNDLE_ARGS: dict[str, Any] = {
    "argument_spec": {**FLEET_INFO_ARGS["argument_spec"], "dest": {"type": "path", "required": True}}
}

ROLLOUT_INFO_ARGS: dict[str, Any] = {"argument_spec": {**CONNECTION, "name": {"type": "str"}}}

_QUARANTINE_OPTIONS: dict[str, Any] = {
    "reason": {"type": "str", "default": ""},
    "user": {"type": "str", "default": ""},
    "drain": {"type": "bool", "default": False},
}

# The action plugin supplies `locations`.
LOCATE_NODES_ARGS: dict[str, Any] = {
    "argument_spec": {
        **CONNECTION,
        "names": {"type": "list", "elements": "str", "required": True},
        "purpose": {"type": "str", "required": True, "choices": ["rollout", "quarantined", "released"]},
        "scheduler": {"type": "str", "default": "auto", "choices": ["auto", "kubernetes", "slurm", "none"]},
        "is_final": {"type": "bool", "default": False},
    },
}

QUARANTINE_ARGS: dict[str, Any] = {
    "argument_spec": {
        **CONNECTION,
        **_wait_options(wait=True, timeout=86400),
        **_QUARANTINE_OPTIONS,
        "names": {"type": "list", "elements": "str", "required": True},
        "state": {"type": "str", "required": True, "choices": ["quarantined", "released"]},
        "hosts": {"type": "dict", "default": {}},
    },
}

GPU_NODE_ARGS: dict[str, Any] = {
    "argument_spec": {
        **CONNECTION,
        **_wait_options(wait=True),
        "name": {"type": "str", "required": True},
        "state": {"type": "str", "required": True, "choices": ["drained", "serving", "quarantined", "released"]},
        **_QUARANTINE_OPTIONS,
        "holder": {"type": "str", "default": ""},
    },
}

SERVICE_ACCOUNT_ARGS: dict[str, Any] = {
    "argument_spec": {
        **CONNECTION,
        **_wait_options(),
        "name": {"type": "raw"},
        "namespace": {"type": "str", "required": True},
        "create": {"type": "bool", "default": True},
        "annotations": {"type": "dict"},
        "owner": {
            "type": "dict",
            "options": {
                "api_version": {"type": "str", "aliases": ["apiVersion"]},
                "kind": {"type": "str", "required": True},
                "name": {"type": "str", "required": True},
            },
        },
        "component": {"type": "str", "default": "workload"},
        "state": {"type": "str", "default": "present", "choices": ["present", "absent"]},
    },
}

# This maps each module that replay can run to its argument spec.
REPLAYABLE_MODULES = {
    "cluster_policy": RESOURCE_ARGS,
    "gpu_cluster": GPU_CLUSTER_ARGS,
    "compute_domain": COMPUTE_DOMAIN_ARGS,
    "nvidia_driver": RESOURCE_ARGS,
    "driver_upgrade": DRIVER_UPGRADE_ARGS,
    "gpu_node": GPU_NODE_ARGS,
    "service_account": SERVICE_ACCOUNT_ARGS,
}

REPLAY_ARGS: dict[str, Any] = {
    "argument_spec": {
        **CONNECTION,
        "modules": {"type": "list", "elements": "dict", "required": True},
        "duration": {"type": "int", "default": 0},
        "listen_address": {"type": "str", "default": "127.0.0.1"},
        "listen_port": {"type": "int", "default": 8080},
        "lease_name": {"type": "str", "default": OPERATOR_NAME},
        "lease_namespace": {"type": "str", "default": "kube-system"},
        "lease_duration": {"type": "int", "default": 30},
        "quarantine": {"type": "bool", "default": False},
        "quarantine_limit": {"type": "raw", "default": "5%"},
    },
}

OPERATOR_ARGS: dict[str, Any] = {
    "argument_spec": {
        **CONNECTION,
        **_wait_options(),
        "deployment": {"type": "dict"},
        "state": {"type": "str", "default": "present", "choices": ["present", "absent"]},
    },
}


def validate_arguments(options: Mapping[str, Any], arguments: Mapping[str, Any], module: str) -> dict[str, Any]:
    """Return the arguments as Ansible would pass them to the module, or raise FleetError if they are invalid."""
    refuse_oversized(arguments.get("spec"), "spec")
    validation = ArgumentSpecValidator(**options).validate(arguments)
    if not validation.error_messages:
        return dict(validation.validated_parameters)
    if isinstance(validation.errors[0], UnsupportedError):
        raise FleetError(f"Unsupported parameters for ({module}) module: {validation.errors.msg}")
    raise FleetError(validation.errors.msg)
