"""This module adds what gpu_facts saw on a host to what the cluster says about its node."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..._common.data import Json, dig
from ..._common.errors import FleetError
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason
from ..._fleet.gpu_faults.fault import quarantine_advice
from ..._k8s.views import Node
from ..._versions.gpus import gpus_of_host
from ..._versions.model import Setup
from ..nodes import NodeFacts
from .machine import takes_no_jobs
from .states import Diagnosis, Health, Link

# A fault of the host can be what breaks one of these links.
_HOST_LINKS = (Link.GPU, Link.DISCOVERY, Link.DRIVER, Link.SENTINEL, Link.TOOLKIT, Link.VALIDATOR, Link.ALLOCATABLE)
_FACT_KEYS = {"has_gpu", "working_gpus", "conditions", "driver", "nvml", "pci", "gpus"}
# With these reasons of gpu_facts, a job that gets the GPU will fail.
_SICK_GPU_REASONS = ("Xid", "GpuOffBus", "GpuUnusable", "RowRemapFailed", "RecoveryActionRequired")


@dataclass(frozen=True)
class HostFacts:
    """The doctor reads this much of the fact `nvidia` that gpu_facts returns."""

    # This is the name of its node or, if it has none, its name in the inventory.
    name: str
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
    setup: Setup
    # This is the whole fact.
    fact: Json

    @classmethod
    def from_fact(cls, name: str, fact: Any) -> HostFacts:
        if not (isinstance(fact, dict) and fact.keys() >= _FACT_KEYS):
            raise FleetError(
                f"hosts: the value for {name} is not the fact nvidia of gpu_facts. Run gpu_facts on that host."
            )
        return cls(
            name=name,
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
            setup=Setup(
                gpus=gpus_of_host(fact),
                driver=fact["driver"]["loaded"] or fact["driver"].get("on_disk") or "",
                kernel_modules=fact["driver"].get("loaded_modules") or fact["driver"].get("on_disk_modules") or "",
                has_mig=any(dig(gpu, "mig", "enabled") for gpu in fact["gpus"]),
            ),
            fact=fact,
        )

    @property
    def problems(self) -> list[Condition]:
        return [self._problem(entry) for entry in self.fact["conditions"]]

    @property
    def problems_with_driver_pod(self) -> list[Condition]:
        """A driver that is merely absent is a problem only where the host should have its own."""
        if self.fact["nvml"]["state"] not in ("no_library", "no_driver"):
            return self.problems
        return [self._problem(entry) for entry in self.fact["conditions"] if entry["reason"] != "NvmlUnavailable"]

    @property
    def xids(self) -> list[Json]:
        return dig(self.fact, "kernel_log", "xids") or []

    @property
    def kernel_log_error(self) -> str:
        return dig(self.fact, "kernel_log", "error") or ""

    def _problem(self, entry: Json) -> Condition:
        problem = _host_fault(entry["message"], entry["remediation"])
        # A recovery action can also be one that the GPU works on with, such as a restart of IMEX.
        is_working = entry["reason"] == "RecoveryActionRequired" and self.working_gpus == self.gpus
        if entry["reason"] not in _SICK_GPU_REASONS or is_working:
            return problem
        remediation = f"{problem.remediation} {quarantine_advice(self.name)}".strip()
        return replace(problem, reason=Reason.GPU_FAULT, remediation=remediation)


@dataclass(frozen=True)
class HostReport:
    """The RETURN section of fleet_info describes these fields."""

    driver: str
    gpus: int
    working_gpus: int | None
    fabric: str
    problems: list[str]
    # This is None if the kernel's log could not be read.
    xids: list[Json] | None

    @classmethod
    def of(cls, host: HostFacts, problems: Sequence[Condition]) -> HostReport:
        lines = [problem.explanation for problem in problems]
        xids = None if host.kernel_log_error else host.xids
        return cls(host.loaded_driver, host.gpus, host.working_gpus, ", ".join(host.fabric_states), lines, xids)


def kernel_log_warnings(hosts: Mapping[str, HostFacts | None]) -> list[str]:
    """Say where a host's state may be wrong, because its log was not read or has an Xid without a known action."""
    warnings = []
    if unread := [name for name, host in hosts.items() if host and host.kernel_log_error]:
        warnings.append(
            f"Xids are not shown for {truncate_list(unread)}, where the kernel's log could not be read. "
            "Run with --become, or as a user who may read the journal."
        )
    unknown = [
        f"Xid {entry['xid']} on {name}"
        for name, host in hosts.items()
        for entry in (host.xids if host else ())
        if entry["present"] and not entry["action"]
    ]
    if unknown:
        warnings.append(f"No action is known for {truncate_list(dict.fromkeys(unknown))}. See NVIDIA's Xid catalog.")
    return warnings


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
            matched[node_name] = replace(host, name=node_name)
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
        return host.problems
    problems = host.problems_with_driver_pod
    if host.loaded_driver and driver_pod_version and not f"{host.loaded_driver}.".startswith(f"{driver_pod_version}."):
        message = f"The loaded module is {host.loaded_driver}, and the driver pod installs {driver_pod_version}."
        problems.insert(0, _host_fault(message, "Remove the host's own driver, or reboot."))
    return problems


def worst_problem(problems: Sequence[Condition]) -> Condition:
    """Return a GPU's fatal fault or else the first problem, with the number of the others."""
    worst = next((problem for problem in problems if problem.reason == Reason.GPU_FAULT), problems[0])
    more = f" The host has {len(problems) - 1} more." if len(problems) > 1 else ""
    return replace(worst, message=worst.message + more)


def with_next_step(problem: Condition) -> Condition:
    return replace(problem, remediation=problem.remediation or "Read dmesg.")


def with_host_problems(cause: Diagnosis | None, problems: Sequence[Condition], facts: NodeFacts) -> Diagnosis | None:
    """Add the host's worst problem to the cause that the cluster shows, if it can be behind that."""
    if not problems:
        return cause
    problem = worst_problem(problems)
    if cause is None or (cause.health == Health.DEGRADED and cause.link not in _HOST_LINKS):
        return Diagnosis(with_next_step(problem))
    if cause.link not in _HOST_LINKS:
        return cause
    both = cause.changed(message=f"{cause.condition.message} On the host: {problem.message}")
    if cause.link == Link.GPU and cause.health == Health.DEGRADED:
        # No link of the chain is broken, and a host's problem on such a node always has this link.
        both = both.changed(subject=Link.HOST.value)
    if problem.reason == Reason.GPU_FAULT:
        both = both.changed(reason=problem.reason, remediation=problem.remediation, progress=problem.progress)
        return both._replace(is_down=takes_no_jobs(facts, cause))
    if cause.condition.reason == Reason.GPU_FAULT or not problem.remediation:
        return both
    return both.changed(remediation=problem.remediation)


def _host_fault(message: str, remediation: str) -> Condition:
    return Condition.stalled(Reason.HOST_FAULT, Link.HOST, message, remediation)
