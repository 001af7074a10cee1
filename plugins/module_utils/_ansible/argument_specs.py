"""The modules' argument specs. This file needs no third-party package, so a missing one can be reported properly."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.module_utils.errors import UnsupportedError

from .._common.errors import FleetError
from .._common.limits import refuse_oversized
from .._k8s.names import OPERATOR_NAME
from .._k8s.options import CONNECTION, OptionSpecs


def _waiting(*, by_default: bool = False, seconds: int = 1800) -> OptionSpecs:
    return {"wait": {"type": "bool", "default": by_default}, "wait_timeout": {"type": "int", "default": seconds}}


# For cluster_policy and nvidia_driver.
RESOURCE: dict[str, Any] = {
    "argument_spec": {
        **CONNECTION,
        **_waiting(),
        "name": {"type": "str"},
        "namespace": {"type": "str"},
        "spec": {"type": "dict"},
        "src": {"type": "path"},
        "vaulted": {"type": "dict", "no_log": True},
        "state": {"type": "str", "default": "present", "choices": ["present", "absent", "reconciled", "released"]},
        "takeover": {"type": "bool", "default": False},
        "strict": {"type": "bool", "default": True},
        "force": {"type": "bool", "default": False},
    },
    "mutually_exclusive": [("spec", "src")],
}

OPERANDS: dict[str, Any] = {
    **RESOURCE,
    "argument_spec": {**RESOURCE["argument_spec"], "stored_specs": {"type": "dict"}},
}

GPU_CLUSTER: dict[str, Any] = {
    **RESOURCE,
    "argument_spec": {**RESOURCE["argument_spec"], "additional_namespaces": {"type": "list", "elements": "str"}},
}

COMPUTE_DOMAIN: dict[str, Any] = {
    "argument_spec": {
        **CONNECTION,
        **_waiting(),
        **{name: RESOURCE["argument_spec"][name] for name in ("name", "namespace", "spec", "force")},
        "state": {"type": "str", "default": "present", "choices": ["present", "absent", "reconciled"]},
    },
}

DRIVER_UPGRADE: dict[str, Any] = {
    "argument_spec": {
        **CONNECTION,
        **_waiting(by_default=True, seconds=86400),
        "node_selector": {"type": "raw"},
        "only_auto": {"type": "bool", "default": False},
        "canary": {"type": "list", "elements": "str", "default": []},
        "order": {"type": "list", "elements": "str", "default": []},
        "topology_key": {"type": "str", "no_log": False},
        "rollback": {"type": "bool", "default": False},
    },
}

AIRGAP_INFO: dict[str, Any] = {
    "argument_spec": {
        **{name: RESOURCE["argument_spec"][name] for name in ("spec", "src", "strict", "vaulted")},
        "systems": {"type": "list", "elements": "str", "default": []},
        "architecture": {"type": "str", "default": "x86_64", "choices": ["x86_64", "aarch64"]},
        "driver_version": {"type": "raw"},
        "driver_kernel_modules": {"type": "str", "default": "auto", "choices": ["auto", "open", "proprietary"]},
        "driver_source": {"type": "str", "default": "auto", "choices": ["auto", "nvidia", "distribution"]},
    },
    "mutually_exclusive": [("spec", "src")],
}

INVENTORY: dict[str, Any] = {"argument_spec": {**CONNECTION, "node_selector": {"type": "raw"}}}

FLEET_INFO: dict[str, Any] = {"argument_spec": {**INVENTORY["argument_spec"], "hosts": {"type": "dict"}}}

GPU_NODE: dict[str, Any] = {
    "argument_spec": {
        **CONNECTION,
        **_waiting(by_default=True),
        "name": {"type": "str", "required": True},
        "state": {"type": "str", "required": True, "choices": ["drained", "serving"]},
        "holder": {"type": "str", "default": ""},
    },
}

SERVICE_ACCOUNT: dict[str, Any] = {
    "argument_spec": {
        **CONNECTION,
        **_waiting(),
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

# By name, the modules that replay can run.
REPLAYED = {
    "cluster_policy": RESOURCE,
    "gpu_cluster": GPU_CLUSTER,
    "compute_domain": COMPUTE_DOMAIN,
    "nvidia_driver": RESOURCE,
    "driver_upgrade": DRIVER_UPGRADE,
    "gpu_node": GPU_NODE,
    "service_account": SERVICE_ACCOUNT,
}

REPLAY: dict[str, Any] = {
    "argument_spec": {
        **CONNECTION,
        "modules": {"type": "list", "elements": "dict", "required": True},
        "duration": {"type": "int", "default": 0},
        "listen_address": {"type": "str", "default": "127.0.0.1"},
        "listen_port": {"type": "int", "default": 8080},
        "lease_name": {"type": "str", "default": OPERATOR_NAME},
        "lease_namespace": {"type": "str", "default": "kube-system"},
        "lease_duration": {"type": "int", "default": 30},
    },
}

OPERATOR: dict[str, Any] = {
    "argument_spec": {
        **CONNECTION,
        **_waiting(),
        "deployment": {"type": "dict"},
        "state": {"type": "str", "default": "present", "choices": ["present", "absent"]},
    },
}


def validate_arguments(options: Mapping[str, Any], arguments: Mapping[str, Any], module: str) -> dict[str, Any]:
    """The arguments as Ansible would hand them to the module."""
    refuse_oversized(arguments.get("spec"), "spec")
    validation = ArgumentSpecValidator(**options).validate(arguments)
    if validation.error_messages:
        unknown = f"Unsupported parameters for ({module}) module: "
        is_unknown = isinstance(validation.errors[0], UnsupportedError)
        raise FleetError(unknown + validation.errors.msg if is_unknown else validation.errors.msg)
    return dict(validation.validated_parameters)
