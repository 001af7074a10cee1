"""This module implements the modules gpu_facts, sentinel and mig, from their options to their results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from . import sentinel
from .base import HostError, Json
from .commands import output_of
from .facts import gather_facts
from .mig import GpuMigState, MigConfigurator
from .mig_config import parse


def run_on_host(module: AnsibleModule, task: Callable[[AnsibleModule], Json]) -> None:
    """Run the task and exit the module with its result. A HostError fails the module."""
    try:
        if module.params.get("timeout", 0) < 0:
            raise HostError("timeout must not be negative. Nothing was changed.")
        result = task(module)
    except HostError as error:
        result = {"failed": True, "changed": False, "msg": str(error)}
    if result.pop("failed", False):
        module.fail_json(**result)
    module.exit_json(**result)


def gpu_facts(module: AnsibleModule) -> Json:
    params = module.params
    facts = gather_facts(Path("/"), params["nvml_binding"], output_of, params["timeout"], params["driver_root"])
    return {"changed": False, "ansible_facts": {"nvidia": facts}}


def set_sentinel(module: AnsibleModule) -> Json:
    path, state = Path(module.params["path"]), module.params["state"]
    if not path.is_absolute():
        raise HostError(f"path must be absolute, and {module.params['path']!r} is not. Nothing was changed.")
    before = after = sentinel.read(path)
    if state != "checked":
        after = sentinel.CONTENT[state]
        if after != before:
            sentinel.refuse_if_owned_by_container(path)
        if after != before and not module.check_mode:
            sentinel.write(path, after)
    elif not module.check_mode:
        before = after = sentinel.wait_until_ready(path, module.params["timeout"])
    elif not sentinel.counts_as_ready(before):
        module.warn(f"{path} says {before!r}. A real run would wait for {sentinel.READY}.")
    diff = {name: "" if content is None else f"{content}\n" for name, content in (("before", before), ("after", after))}
    return {"changed": after != before, "content": after, "ready": sentinel.counts_as_ready(after), "diff": diff}


def set_mig(module: AnsibleModule) -> Json:
    mig = MigConfigurator(module.params["nvml_binding"], parse(module.params["config"]), module.params["timeout"])
    before, failure = mig.read(), {}
    mig.check_preconditions(before, force=module.params["force"])
    if module.check_mode:
        after = [_as_desired(gpu) for gpu in before]
    else:
        try:
            mig.apply(before)
        except HostError as error:
            failure = {"failed": True, "msg": str(error)}
        after = mig.read()
    stopped = [process for gpu in before if gpu.differs for process in gpu.processes]
    return {
        "changed": _describe(before) != _describe(after) or bool(stopped),
        "gpus": [{"index": gpu.number, **gpu.layout._asdict(), "pending": gpu.pending} for gpu in after],
        "stopped": stopped,
        "reboot_required": not failure and any(gpu.differs for gpu in after),
        "diff": {"before": _describe(before), "after": _describe(after)},
        **failure,
    }


def _as_desired(gpu: GpuMigState) -> GpuMigState:
    return gpu._replace(layout=gpu.desired, pending=gpu.desired.enabled) if gpu.desired and gpu.needs_change else gpu


def _describe(gpus: Sequence[GpuMigState]) -> str:
    def pending_note(gpu: GpuMigState) -> str:
        is_satisfied = gpu.pending in (None, gpu.layout.enabled)
        return "" if is_satisfied else f", {'on' if gpu.pending else 'off'} after a reset"

    return "".join(f"GPU {gpu.number}: {gpu.layout}{pending_note(gpu)}\n" for gpu in gpus)
