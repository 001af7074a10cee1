"""This module reads the state of Slurm's nodes, and drains, resumes, quarantines and releases one.

It uses the programs' text output, because their JSON differs between Slurm's versions.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from itertools import product
from typing import TypedDict

from ..base import HostError
from ..commands import try_run
from ..facts import hostname

# Slurm appends its own news to a reason, as in " : Not responding". Whoever edits it otherwise takes the drain over.
_OUR_REASON = re.compile(r"gpufleet: [a-z]+( failed)?( : .*)?")
# A quarantine has no record but this reason. It keeps the reason of an earlier drain, which is restored at its end.
_QUARANTINE_REASON = re.compile(
    r"gpufleet: quarantined by (?P<by>\S*):(?P<reason>.*?)(?: \[was: (?P<earlier>.*)\])?(?: : [^\]]*)?"
)
# Slurm gives these reasons by itself, to a node that has been down.
_SLURMS_OWN_REASON = re.compile(r"Not responding|Node unexpectedly rebooted.*")
# With any of these flags, somebody has taken the node out of service and has given a reason.
_OUT_OF_SERVICE = {"drain", "down", "fail"}
_BUSY = {"allocated", "mixed", "completing"}
_NOT_RUNNING = "PENDING,CANCELLED,COMPLETED,FAILED,TIMEOUT,NODE_FAIL,PREEMPTED,BOOT_FAIL,DEADLINE,OUT_OF_MEMORY"
_NODE_FIELDS = "NodeList:200|,StateComplete:200|,Timestamp:30|,Gres:500|,Reason:2000"
# The job's name comes last, because it can hold any character.
_JOB_FIELDS = "%i|%u|%T|%S|%e|%l|%N|%b|%j"
_COMMAND_SECONDS, _POLL_SECONDS = 60, 5


class SlurmJob(TypedDict):
    id: str
    user: str
    name: str
    gpus: int
    # These two are Unix times. A job without a time limit has no end.
    start: int | None
    end: int | None


class SlurmQuarantine(TypedDict):
    by: str
    reason: str
    since: int
    earlier_reason: str


class SlurmNode(TypedDict):
    state: str
    reason: str
    is_out_of_service: bool
    is_our_drain: bool
    # Slurm can hide other users' jobs, so a node may be busy although no job is listed.
    is_busy: bool
    jobs: list[SlurmJob]
    quarantine: SlurmQuarantine | None
    # Slurm's configuration gives it this many whole GPUs.
    configured_gpus: int


def own_node_name() -> str:
    aliases = _run("scontrol", "show", "aliases").split()
    return aliases[0] if aliases else hostname().partition(".")[0]


def cluster_name() -> str:
    match = re.search(r"(?m)^ClusterName\s*= (\S+)", _run("scontrol", "show", "config"))
    return match[1] if match else ""


def read_nodes(names: Sequence[str], *, with_quarantined: bool = False) -> dict[str, SlurmNode]:
    """Return those of the nodes that Slurm knows. States are read first, so a drained node has no job but these."""
    nodes: dict[str, SlurmNode] = {}
    only_own = [f"--nodes={names[0]}"] if len(names) == 1 and not with_quarantined else []
    wanted = set(names)
    for line in _run("sinfo", "--noheader", "--all", "--Node", f"--Format={_NODE_FIELDS}", *only_own).splitlines():
        name, state, since, resources, reason = (field.strip() for field in [*line.split("|", 4), "", "", "", ""][:5])
        node = _node(state, since, resources, reason)
        if name in wanted or (with_quarantined and node["quarantine"]):
            nodes[name] = node
    for job, its_nodes in _read_jobs() if nodes else ():
        for name in nodes.keys() & its_nodes:
            nodes[name]["jobs"].append(job)
            nodes[name]["is_busy"] = True
    return nodes


def wait_for_a_node(names: Sequence[str], seconds: float) -> None:
    """Return once one of these drained nodes is empty or no longer drained, or the time is up."""
    deadline = time.monotonic() + seconds
    while all(node["is_busy"] and node["is_out_of_service"] for node in read_nodes(names).values()):
        if (left := deadline - time.monotonic()) <= 0:
            return
        time.sleep(min(left, _POLL_SECONDS))


def drain(name: str, node: SlurmNode, why: str) -> None:
    """Slurm would overwrite another's reason, so a node that somebody else has taken out of service is left alone."""
    reason = f"gpufleet: {why}"
    if not node["is_out_of_service"] or (node["is_our_drain"] and node["reason"] != reason):
        _run("scontrol", "update", f"NodeName={name}", "State=DRAIN", f"Reason={reason}")


def resume(name: str, node: SlurmNode) -> None:
    """RESUME also lifts the state DOWN, in which a node can come back from its reboot."""
    if node["is_our_drain"]:
        _run("scontrol", "update", f"NodeName={name}", "State=RESUME")


def quarantine(name: str, node: SlurmNode, by: str, reason: str, *, dry_run: bool = False) -> bool:
    """Drain the node with a reason that says who and why, and return whether that is a change."""
    # scontrol drops a double quote at the end, and the other two would read as parts of our format.
    reason = re.sub(r" +:", ":", reason).replace('"', "'").replace("[was:", "(was:").lstrip(": ")
    present = node["quarantine"]
    if present and reason in ("", present["reason"]):
        return False
    if present:
        earlier = present["earlier_reason"]
    else:
        earlier = "" if node["is_our_drain"] or _SLURMS_OWN_REASON.fullmatch(node["reason"]) else node["reason"]
    text = f"gpufleet: quarantined by {by.replace(' ', '_')}: {reason}".strip() + (
        f" [was: {earlier}]" if earlier else ""
    )
    if not dry_run:
        _run("scontrol", "update", f"NodeName={name}", "State=DRAIN", f"Reason={text}")
    return True


def release(name: str, node: SlurmNode) -> None:
    if present := node["quarantine"]:
        earlier = present["earlier_reason"]
        _run(
            "scontrol",
            "update",
            f"NodeName={name}",
            *(["State=DRAIN", f"Reason={earlier}"] if earlier else ["State=RESUME"]),
        )


def requeue(job_id: str) -> str:
    """Return why Slurm refuses, as it does for an interactive job or one with --no-requeue, or an empty string."""
    result = try_run("scontrol", "requeue", job_id, timeout=_COMMAND_SECONDS)
    return " ".join(result.output_tail.split()) if result.returncode else ""


def expand_hostlist(hostlist: str) -> Iterator[str]:
    """Yield each name in a list such as `gpu[01-03,07],rack[1-2]-n[1-8]`."""
    for entry in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist):
        parts = re.split(r"\[([^\]]*)\]", entry)
        choices = (list(_expand_ranges(part)) if index % 2 else [part] for index, part in enumerate(parts))
        yield from map("".join, product(*choices))


def _expand_ranges(ranges: str) -> Iterator[str]:
    for first, last in re.findall(r"(\d+)(?:-(\d+))?", ranges):
        yield from (str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1))


def _node(state: str, since: str, resources: str, reason: str) -> SlurmNode:
    flags = set(re.findall(r"[a-z_]+", state))
    is_out_of_service = bool(flags & _OUT_OF_SERVICE)
    return {
        "state": state,
        # Slurm can still show the old reason of a node that was resumed.
        "reason": reason if is_out_of_service else "",
        "is_out_of_service": is_out_of_service,
        "is_our_drain": "drain" in flags and bool(_OUR_REASON.fullmatch(reason)),
        "is_busy": bool(flags & _BUSY),
        "jobs": [],
        "quarantine": _quarantine(reason, since) if is_out_of_service else None,
        "configured_gpus": _whole_gpus(resources),
    }


def _quarantine(reason: str, since: str) -> SlurmQuarantine | None:
    match = _QUARANTINE_REASON.fullmatch(reason)
    if match is None:
        return None
    return {
        "by": match["by"],
        "reason": match["reason"].strip(),
        "since": int(since) if since.isdecimal() else 0,
        "earlier_reason": match["earlier"] or "",
    }


def _whole_gpus(resources: str) -> int:
    """Count the GPUs in a list such as `gpu:h100:8(S:0-1),shard:64`. A type such as `1g.10gb` is a MIG instance."""
    entries = re.findall(r"(?:^|,)gpu:(?:([^:,(]+):)?(\d+)(?=$|[,(])", resources)
    return sum(int(count) for kind, count in entries if not re.search(r"\dg\.\d+gb", kind))


def _read_jobs() -> Iterator[tuple[SlurmJob, set[str]]]:
    for line in _run("squeue", "--noheader", "--all", "--states=all", f"--format={_JOB_FIELDS}").split("\n"):
        fields = line.split("|", 8)
        if len(fields) < 9 or fields[2] in _NOT_RUNNING.split(","):
            continue
        number, user, _, start, end, limit, hostlist, resources, name = fields
        gpus = re.search(r"gpu(?::[^:,]+)?[:=](\d+)", resources)
        job: SlurmJob = {
            "id": number,
            "user": user,
            "name": name,
            "gpus": int(gpus[1]) if gpus else 0,
            "start": int(start) if start.isdecimal() else None,
            "end": int(end) if end.isdecimal() and limit != "UNLIMITED" else None,
        }
        yield job, set(expand_hostlist(hostlist))


def _run(program: str, *arguments: str) -> str:
    result = try_run(program, *arguments, env={"SLURM_TIME_FORMAT": "%s"}, timeout=_COMMAND_SECONDS)
    if result.returncode:
        raise HostError(f"{program} failed:{result.output_tail}")
    return result.stdout
