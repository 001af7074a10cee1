"""This module plays the rounds of the upgrade and maintain playbooks on hosts that are plain data.

The rollout's own task runs unchanged, against the lab if a host is a Kubernetes node. The molecule scenario `rollouts`
runs the real playbooks on real hosts and a real Slurm.
"""

import json
import time
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from plugins.module_utils._ansible.argument_specs import HOST_ROLLOUT_ARGS, LOCATE_NODES_ARGS, validate_arguments
from plugins.module_utils._ansible.entry import run_task
from plugins.module_utils._common.context import TaskContext
from plugins.module_utils._rollout.tasks.host_rollout import run_host_rollout
from plugins.module_utils._rollout.tasks.locate_nodes import run_locate_nodes
from plugins.plugin_utils._host_reports import (
    enrolled,
    left_out,
    located,
    may_begin_step,
    order_after_step,
    with_report,
)

OLD, NEW = "580.1", "595.2"
TASKS = {"tasks_name": "kernel.yml", "tasks_checksum": "1"}
REBOOT = {"reboot": True}
QUARANTINED = "gpufleet: quarantined by alice: Xid 79"
_MAX_ROUNDS = 3000
_RUNS = count(1)


class KilledError(Exception):
    pass


@dataclass
class ModelHost:
    name: str
    scheduler: str = "none"
    driver: str = OLD
    gpus: int = 8
    # Its driver is a pod if this is false.
    has_driver: bool = True
    # These steps fail. A failed `driver` leaves no driver loaded, and `refusal` makes it fail before any change.
    failing: set = field(default_factory=set)
    # These steps need a reboot the first time.
    needing_reboot: set = field(default_factory=set)
    reboot_seconds: float = 0
    problems: list = field(default_factory=list)
    gpu_jobs: list = field(default_factory=list)
    check_exit_code: int = 0
    # The driver role gives this advice on any other version than the one that it has.
    advice: list = field(default_factory=list)
    # Slurm has this reason for a drained node, and these jobs, each with the time at which it ends.
    drain_reason: str = ""
    jobs: dict = field(default_factory=dict)
    quarantined_at: int = 0
    slurm_error: str = ""
    is_in_slurm: bool = True

    boots: int = 0
    down_until: float = 0
    steps: list = field(default_factory=list)
    progress: dict | None = None
    marker: dict | None = None
    writes: int = 0

    @property
    def is_quarantined(self):
        return self.drain_reason == QUARANTINED

    @property
    def is_drained_by_us(self):
        return self.drain_reason.startswith("gpufleet: ") and not self.is_quarantined

    @property
    def is_taken(self):
        return bool(self.progress and self.progress["node"])


class PlaybookModel:
    def __init__(self, hosts, clock=time, **options):
        self.hosts, self.clock, self._options = {host.name: host for host in hosts}, clock, options
        self.printed, self.log = [], []
        self.most_at_once = 0
        # This is called with the host's name and the event, after each thing that happens to a host.
        self.on_event = lambda name, event: None
        self.living_runs = set()

    def upgrade(self, version=NEW, **options):
        return self._run(
            "HostDriver", {"only_sets_state": options.get("state") in ("paused", "aborted")}, version, **options
        )

    def maintain(self, *parts, **options):
        work = {name: value for part in parts for name, value in part.items()}
        only_sets_state = not work or options.get("state") in ("paused", "aborted")
        return self._run("Maintenance", work | {"only_sets_state": only_sets_state}, "", **options)

    def quarantine_in_slurm(self, name):
        self.hosts[name].drain_reason, self.hosts[name].quarantined_at = QUARANTINED, int(self.clock.time())

    def order_of(self, event):
        return [name for name, logged in self.log if logged == event]

    def _run(self, action, work, version, *, limit=None, check=False, allow_disruption=False, **options):
        known = {}
        notes = {} if work["only_sets_state"] else self._find_quarantines(limit or list(self.hosts))
        for position, name in enumerate(limit or self.hosts):
            host, note = self.hosts[name], notes.get(name, {})
            report = self._report(host, {"inspect": True})
            if note.get("is_excluded_by_quarantine"):
                known[name] = left_out(name, note)
            elif not report.get("unreachable"):
                first = enrolled(name, position, report, {} if work["only_sets_state"] else _role_result(host, version))
                known[name] = with_report(
                    first | note | {"allows_disruption": allow_disruption}, {}, report, self.clock.time()
                )
        arguments = validate_arguments(
            HOST_ROLLOUT_ARGS, {"action": action, "work": work, **self._options, **options}, "test"
        )
        task = partial(run_host_rollout, is_run_alive=self.living_runs.__contains__)
        memory, self.run_id = None, f"run-{next(_RUNS)}"
        run_id = self.run_id
        for _ in range(_MAX_ROUNDS):
            params = arguments | {"hosts": list(known.values()), "memory": memory, "run_id": run_id}
            result = json.loads(
                json.dumps(run_task(lambda: task, params, TaskContext(check, False, self.printed.append)))
            )
            if result.get("is_finished", True):
                return result | {"failure": result.get("failure", result.get("msg"))}
            memory = result["memory"]
            for name, order in result["orders"].items():
                known[name] = self._follow(known[name], order)
        raise AssertionError(f"The run does not end: {result['orders']}")

    def _find_quarantines(self, names):
        locations = []
        for name in names:
            host = self.hosts[name]
            report = self._report(host, {"survey": [other for other in names if self.hosts[other].is_quarantined]})
            given, wish = {"scheduler": host.scheduler, "node_name": ""}, {"is_reachable": "unreachable" not in report}
            locations.append(located(name, given, wish, report, self.clock.time()))
        params = validate_arguments(LOCATE_NODES_ARGS, {"names": names, "purpose": "rollout", **self._options}, "test")
        return run_locate_nodes(params | {"locations": locations}, TaskContext()).notes

    def _follow(self, known, order):
        host = self.hosts[known["name"]]
        report = self._report(host, order)
        known = with_report(known, order, report, self.clock.time())
        if "step" not in order or not may_begin_step(known, order, report):
            return known
        outcome = self._take_step(host, order)
        known["outcome"] = {"order_id": order["id"], **outcome}
        follow_up = order_after_step(order, outcome)
        return with_report(known, follow_up, self._report(host, follow_up), self.clock.time())

    def _take_step(self, host, order):
        step = order["step"]
        assert not self._jobs(host), f"{step} would end a job on {host.name}"
        host.steps.append(step)
        outcome = {"status": "done"}
        if step in host.failing or (step == "driver" and "refusal" in host.failing):
            host.driver = host.driver if "refusal" in host.failing or "version" not in order else ""
            outcome = {"status": "failed", "message": "It broke."}
        elif step in host.needing_reboot:
            host.needing_reboot.remove(step)
            outcome = {"status": "reboot_required"}
        elif step == "reboot":
            host.boots, host.down_until = host.boots + 1, self.clock.time() + host.reboot_seconds
        elif "version" in order:
            host.driver = order["version"]
        self._note(host, step)
        return outcome

    def _report(self, host, order):
        if self.clock.time() < host.down_until:
            return {"unreachable": True, "msg": "No route to host."}
        is_stale = ("progress" in order and order["expected_progress"] != host.progress) or bool(host.slurm_error)
        if not is_stale:
            self._carry_out(host, order)
        report = {
            "scheduler": host.scheduler,
            "schedulers": [],
            "node_name": host.name,
            "hostname": host.name,
            "boot_id": f"{host.name}-{host.boots}",
            "progress": host.progress,
            "marker": host.marker,
            "was_order_skipped": is_stale,
            "slurm_error": host.slurm_error,
        }
        if host.scheduler == "slurm" and not host.slurm_error:
            asked = (self.hosts[name] for name in [host.name, *order.get("survey", [])])
            nodes = {other.name: self._slurm_node(other) for other in asked if other.is_in_slurm}
            report["slurm"] = {"cluster": "lab", "nodes": nodes}
        if order.get("inspect"):
            fields = ("gpus", "has_driver", "driver", "gpu_jobs", "problems")
            report["inspection"] = {name: getattr(host, name) for name in fields}
        if "check" in order and not is_stale:
            report["check"] = {"exit_code": host.check_exit_code, "output": "Some output."}
        return json.loads(json.dumps(report))

    def _carry_out(self, host, order):
        if awaited := order.get("awaited_nodes"):
            ends = (max(self.hosts[name].jobs.values(), default=0) for name in awaited)
            self.clock.sleep(min(order["wait_seconds"], max(min(ends) - self.clock.time(), 0)))
        if order.get("resume") and host.is_drained_by_us:
            host.drain_reason = ""
            self._note(host, "resumed")
        if "progress" in order:
            was_taken, host.progress, host.writes = host.is_taken, order["progress"], host.writes + 1
            self._note(host, "stored" if was_taken == host.is_taken else "taken" if host.is_taken else "returned")
        if order.get("drain") and (not host.drain_reason or host.is_drained_by_us):
            host.drain_reason = f"gpufleet: {order['drain']}"
            self._note(host, "drained")
        if "marker" in order:
            host.marker = order["marker"]

    def _note(self, host, event):
        self.log.append((host.name, event))
        self.most_at_once = max(self.most_at_once, sum(other.is_taken for other in self.hosts.values()))
        self.on_event(host.name, event)

    def _jobs(self, host):
        return {name: end for name, end in host.jobs.items() if end > self.clock.time()}

    def _slurm_node(self, host):
        jobs = [{"id": name, "user": "ml", "name": "train", "end": int(end)} for name, end in self._jobs(host).items()]
        return {
            "state": ("allocated" if jobs else "idle") + ("+drain" if host.drain_reason else ""),
            "reason": host.drain_reason,
            "is_out_of_service": bool(host.drain_reason),
            "is_our_drain": host.is_drained_by_us,
            "quarantine": {"by": "alice", "reason": "Xid 79", "since": host.quarantined_at}
            if host.is_quarantined
            else None,
            "is_busy": bool(jobs),
            "jobs": jobs,
        }


def _role_result(host, version):
    if not version:
        return {"pending": True}
    differs = host.driver != version
    if differs and any(advice["blocks"] for advice in host.advice):
        return {"pending": False, "version": "", "advice": host.advice}
    return {
        "pending": differs,
        "disrupts": differs,
        "version": version,
        "previous": host.driver,
        "was_ready": bool(host.driver),
        "advice": host.advice if differs else [],
    }


def kill_at(model, name, event):
    """Make the model's next run die just after the event."""

    def on_event(*happened):
        if happened == (name, event):
            model.on_event = lambda *_: None
            raise KilledError

    model.on_event = on_event
