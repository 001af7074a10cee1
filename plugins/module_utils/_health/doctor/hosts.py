"""This module adds what gpu_facts saw on a host to what the cluster says about its node."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..._common.data import dig
from ..._common.errors import FleetError
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason
from ..._k8s.views import Node
from ..._versions.gpus import gpus_of_host
from ..._versions.model import Setup
from .states import Health, Link, health_of

# A fault of the host can be what breaks one of these links.
_HOST_LINKS = (Link.DISCOVERY, Link.DRIVER, Link.SENTINEL, Link.TOOLKIT, Link.VALIDATOR, Link.ALLOCATABLE)
_FACT_KEYS = {"has_gpu", "working_gpus", "conditions", "driver", "nvml", "pci", "gpus"}


@dataclass(frozen=True)
class HostFacts:
    """The doctor reads this much of the fact `nvidia` that gpu_facts returns."""

    hostname: str
    has_gpu: bool
    product: str
    loaded_driver: str
    gpus: int
    # This is None where NVML does not answer.
    working_gpus: int | None
    # CUDA can use at least one of its GPUs.
    can_compute: bool
    fabric_states: Sequence[str]
    problems: Sequence[Condition]
    # A driver that is merely absent is a problem only where the host should have its own.
    problems_with_driver_pod: Sequence[Condition]
    setup: Setup

    @classmethod
    def from_fact(cls, name: str, fact: Any) -> HostFacts:
        if not (isinstance(fact, dict) and fact.keys() >= _FACT_KEYS):
            raise FleetError(
                f"hosts: the value for {name} is not the fact nvidia of gpu_facts. Run gpu_facts on that host."
            )
        nvml_state, conditions = fact["nvml"]["state"], fact["conditions"]
        is_driver_absent = nvml_state in ("no_library", "no_driver")
        others = [entry for entry in conditions if not (is_driver_absent and entry["reason"] == "NvmlUnavailable")]
        return cls(
            hostname=fact.get("hostname", ""),
            has_gpu=fact["has_gpu"],
            product=next((gpu["name"] for gpu in fact["gpus"] if gpu.get("name")), "").replace(" ", "-"),
            can_compute=any(
                gpu["state"] == "ok" and (not gpu["fabric"] or gpu["fabric"]["ready"]) for gpu in fact["gpus"]
            ),
            loaded_driver=fact["driver"]["loaded"] or "",
            gpus=max(len(fact["pci"]["gpus"]), len(fact["gpus"])),
            working_gpus=fact["working_gpus"],
            fabric_states=sorted({gpu["fabric"]["state"] for gpu in fact["gpus"] if gpu["fabric"]}),
            problems=[_host_fault(entry["message"], entry["remediation"]) for entry in conditions],
            problems_with_driver_pod=[_host_fault(entry["message"], entry["remediation"]) for entry in others],
            setup=Setup(
                gpus=gpus_of_host(fact),
                driver=fact["driver"]["loaded"] or fact["driver"].get("on_disk") or "",
                kernel_modules=fact["driver"].get("loaded_modules") or fact["driver"].get("on_disk_modules") or "",
                has_mig=any(dig(gpu, "mig", "enabled") for gpu in fact["gpus"]),
            ),
        )


@dataclass(frozen=True)
class HostReport:
    """The RETURN section of fleet_info describes these fields."""

    driver: str
    gpus: int
    working_gpus: int | None
    fabric: str
    problems: list[str]

    @classmethod
    def of(cls, host: HostFacts, problems: Sequence[Condition]) -> HostReport:
        lines = [problem.explanation for problem in problems]
        return cls(host.loaded_driver, host.gpus, host.working_gpus, ", ".join(host.fabric_states), lines)


def match_hosts(
    hosts: Mapping[str, HostFacts | None], nodes: Sequence[Node], standalone: Collection[str]
) -> tuple[dict[str, HostFacts], list[str], list[str]]:
    """Return the hosts by the name of their node, those of `standalone` that match no node, and warnings."""
    node_names = {address: node.name for node in nodes for address in node.addresses()}
    node_names |= {node.name: node.name for node in nodes}
    matched = {}
    unread: list[str] = []
    unmatched: list[str] = []
    alone: list[str] = []
    for name, host in hosts.items():
        if host is None:
            (alone if name in standalone and name not in node_names else unread).append(name)
        elif node_name := node_names.get(name) or node_names.get(host.hostname):
            matched[node_name] = host
        elif host.has_gpu:
            (alone if name in standalone else unmatched).append(name)
    warnings = []
    if unread:
        warnings.append(f"Not read: {truncate_list(unread)}. For those hosts, only the cluster's view is shown.")
    if unmatched:
        names = truncate_list(unmatched)
        warnings.append(f"Not matched: {names}. Those hosts have GPUs, and no node has their name or address.")
    return matched, alone, warnings


def host_problems(host: HostFacts, driver_pod_version: str | None) -> list[Condition]:
    """Return the host's faults. `driver_pod_version` is None where the host should have a driver of its own."""
    if not host.has_gpu:
        return [_host_fault("No GPU is on the PCI bus.", "Read dmesg, and check the hardware.")]
    if driver_pod_version is None:
        return list(host.problems)
    problems = list(host.problems_with_driver_pod)
    if host.loaded_driver and driver_pod_version and not f"{host.loaded_driver}.".startswith(f"{driver_pod_version}."):
        message = f"The loaded module is {host.loaded_driver}, and the driver pod installs {driver_pod_version}."
        problems.insert(0, _host_fault(message, "Remove the host's own driver, or reboot."))
    return problems


def with_host_problems(cause: Condition | None, problems: Sequence[Condition]) -> Condition | None:
    """Add the host's first problem to the cause that the cluster shows, if it can be behind that."""
    if not problems:
        return cause
    message, remediation = problems[0].message, problems[0].remediation
    if len(problems) > 1:
        message += f" The host has {len(problems) - 1} more."
    if cause and cause.subject in _HOST_LINKS:
        message = f"{cause.message} On the host: {message}"
        return replace(cause, message=message, remediation=remediation or cause.remediation)
    if health_of(cause) in (Health.HEALTHY, Health.DEGRADED):
        return _host_fault(message, remediation or "Read dmesg.")
    return cause


def _host_fault(message: str, remediation: str) -> Condition:
    return Condition.stalled(Reason.HOST_FAULT, Link.HOST, message, remediation)
