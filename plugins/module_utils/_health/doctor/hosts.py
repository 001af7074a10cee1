"""Adds what `gpu_facts` saw on a host to what the cluster says of its node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..._common.data import Json, dig
from ..._common.errors import FleetError
from ..._common.text import truncate_list
from ..._host.facts import nvml_problem
from ..._k8s.views import Node
from .states import Finding, Health, Link

# A fault of the host can be behind these.
_ON_THE_HOST = (Link.DISCOVERY, Link.DRIVER, Link.SENTINEL, Link.TOOLKIT, Link.VALIDATOR, Link.ALLOCATABLE)


def hosts_by_node(hosts: Mapping[str, Json | None], nodes: Sequence[Node]) -> tuple[dict[str, Json], list[str]]:
    """And warnings about the hosts that were not read, or are no node."""
    addresses = {one["address"]: node.name for node in nodes for one in dig(node, "status", "addresses") or []}
    known = addresses | {node.name: node.name for node in nodes}
    found, strangers = {}, []
    for name, facts in hosts.items():
        if facts is None:
            continue
        if not (isinstance(facts, dict) and facts.keys() >= {"has_gpu", "problems", "driver", "nvml", "pci", "gpus"}):
            raise FleetError(f"hosts: the value for {name} is not the fact nvidia of gpu_facts.")
        if node := known.get(name) or known.get(facts.get("hostname")):
            found[node] = facts
        elif facts["has_gpu"]:
            strangers.append(name)
    unread = [name for name, facts in hosts.items() if facts is None]
    warnings = [f"Not read: {truncate_list(unread)}. For those hosts, only the cluster's view is shown."] * bool(unread)
    warnings += [
        f"Not matched: {truncate_list(strangers)}. Those hosts have GPUs, and no node has their name or address."
    ] * bool(strangers)
    return found, warnings


def host_view(facts: Json, pod_version: str | None) -> Json:
    """`pod_version` is None where the host is meant to have a driver of its own."""
    problems, loaded = facts["problems"], facts["driver"]["loaded"]
    # That a driver pod has not loaded its module yet is for the pod to explain.
    if pod_version is not None and facts["nvml"]["state"] in ("no_library", "no_driver"):
        problems = [line for line in problems if line != nvml_problem(facts)]
    if loaded and pod_version and not f"{loaded}.".startswith(f"{pod_version}."):
        skew = f"The loaded module is {loaded}, and the driver pod installs {pod_version}."
        problems = [f"{skew} Remove the host's own driver, or reboot.", *problems]
    if not facts["has_gpu"]:
        problems = ["No GPU is on the PCI bus. Read dmesg, and check the hardware."]
    fabric = {gpu["fabric"]["state"] for gpu in facts["gpus"] if gpu["fabric"]}
    return {
        "driver": loaded or "",
        "gpus": max(len(facts["pci"]["gpus"]), len(facts["gpus"])),
        "working_gpus": sum(gpu["state"] == "ok" for gpu in facts["gpus"]) if facts["nvml"]["state"] == "ok" else None,
        "fabric": ", ".join(sorted(fabric)),
        "problems": problems,
    }


def with_host(found: Finding | None, problems: Sequence[str]) -> Finding | None:
    if not problems or (found and found.health != Health.DEGRADED and found.link not in _ON_THE_HOST):
        return found
    cause, _, step = problems[0].rpartition(". ")
    cause, step = (f"{cause}.", step) if cause else (step, "")
    cause += f" The host has {len(problems) - 1} more." * (len(problems) > 1)
    if found and found.link in _ON_THE_HOST:
        return found._replace(cause=f"{found.cause} On the host: {cause}", step=step or found.step)
    return Finding(Health.DEGRADED, Link.HOST, cause, step or "Read dmesg.")
