"""This module implements the modules gpu_facts, sentinel and mig, from their options to their results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from . import sentinel
from .base import HostError, Json
from .commands import output_of
from .facts import HostFacts, gather_facts
from .mig import GpuMigState, MigConfigurator
from .mig_config import Entry, parse
from .nvml import ProcessFacts


def run_on_host(module: AnsibleModule, task: Callable[[AnsibleModule], Json]) -> None:
    """Run the task and exit the module with its result. A HostError fails the module."""
    try:
        result = task(module)
    except HostError as error:
        result = {"failed": True, "changed": False, "msg": str(error)}
    if result.pop("failed", False):
        module.fail_json(**result)
    module.exit_json(**result)


def run_gpu_facts(module: AnsibleModule) -> Json:
    return gpu_facts(GpuFactsOptions.from_params(module.params)).as_dict()


def run_sentinel(module: AnsibleModule) -> Json:
    result = set_sentinel(SentinelOptions.from_params(module.params), check_mode=module.check_mode)
    if result.warning:
        module.warn(result.warning)
    return result.as_dict()


def run_mig(module: AnsibleModule) -> Json:
    return set_mig(MigOptions.from_params(module.params), check_mode=module.check_mode).as_dict()


def _checked_timeout(timeout: int) -> int:
    if timeout < 0:
        raise HostError("timeout must not be negative. Nothing was changed.")
    return timeout


@dataclass(frozen=True)
class GpuFactsOptions:
    timeout: int
    nvml_binding: str
    driver_root: str | None

    @classmethod
    def from_params(cls, params: Json) -> GpuFactsOptions:
        return cls(_checked_timeout(params["timeout"]), params["nvml_binding"], params["driver_root"])


@dataclass(frozen=True)
class GpuFactsResult:
    facts: HostFacts

    def as_dict(self) -> Json:
        return {"changed": False, "ansible_facts": {"nvidia": self.facts}}


def gpu_facts(options: GpuFactsOptions) -> GpuFactsResult:
    facts = gather_facts(Path("/"), options.nvml_binding, output_of, options.timeout, options.driver_root)
    return GpuFactsResult(facts)


@dataclass(frozen=True)
class SentinelOptions:
    timeout: int
    path: Path
    state: str

    @classmethod
    def from_params(cls, params: Json) -> SentinelOptions:
        timeout, path = _checked_timeout(params["timeout"]), Path(params["path"])
        if not path.is_absolute():
            raise HostError(f"path must be absolute, and {params['path']!r} is not. Nothing was changed.")
        return cls(timeout, path, params["state"])


@dataclass(frozen=True)
class SentinelResult:
    """`before` and `after` hold the file's content, or None if the file is absent."""

    before: str | None
    after: str | None
    warning: str = ""

    def as_dict(self) -> Json:
        def as_file(content: str | None) -> str:
            return "" if content is None else f"{content}\n"

        return {
            "changed": self.after != self.before,
            "content": self.after,
            "ready": sentinel.counts_as_ready(self.after),
            "diff": {"before": as_file(self.before), "after": as_file(self.after)},
        }


def set_sentinel(options: SentinelOptions, *, check_mode: bool) -> SentinelResult:
    path = options.path
    before = after = sentinel.read(path)
    warning = ""
    if options.state != "checked":
        after = sentinel.CONTENT[options.state]
        if after != before:
            sentinel.refuse_if_owned_by_container(path)
        if after != before and not check_mode:
            sentinel.write(path, after)
    elif not check_mode:
        before = after = sentinel.wait_until_ready(path, options.timeout)
    elif not sentinel.counts_as_ready(before):
        warning = f"{path} says {before!r}. A real run would wait for {sentinel.READY}."
    return SentinelResult(before, after, warning)


@dataclass(frozen=True)
class MigOptions:
    timeout: int
    nvml_binding: str
    config: Sequence[Entry]
    force: bool

    @classmethod
    def from_params(cls, params: Json) -> MigOptions:
        timeout = _checked_timeout(params["timeout"])
        return cls(timeout, params["nvml_binding"], parse(params["config"]), params["force"])


@dataclass(frozen=True)
class MigResult:
    before: Sequence[GpuMigState]
    after: Sequence[GpuMigState]
    # A change that fails halfway still has a result, so that the user sees the state of each GPU.
    failure: str | None = None

    @property
    def stopped(self) -> list[ProcessFacts]:
        return [process for gpu in self.before if gpu.differs for process in gpu.processes]

    def as_dict(self) -> Json:
        before, after = _describe(self.before), _describe(self.after)
        result: Json = {
            "changed": before != after or bool(self.stopped),
            "gpus": [{"index": gpu.number, **gpu.layout._asdict(), "pending": gpu.pending} for gpu in self.after],
            "stopped": self.stopped,
            "reboot_required": self.failure is None and any(gpu.differs for gpu in self.after),
            "diff": {"before": before, "after": after},
        }
        if self.failure is not None:
            result.update(failed=True, msg=self.failure)
        return result


def set_mig(options: MigOptions, *, check_mode: bool) -> MigResult:
    mig = MigConfigurator(options.nvml_binding, options.config, options.timeout)
    before = mig.read()
    mig.check_preconditions(before, force=options.force)
    if check_mode:
        return MigResult(before, [_as_desired(gpu) for gpu in before])
    try:
        mig.apply(before)
    except HostError as error:
        return MigResult(before, mig.read(), failure=str(error))
    return MigResult(before, mig.read())


def _as_desired(gpu: GpuMigState) -> GpuMigState:
    return gpu._replace(layout=gpu.desired, pending=gpu.desired.enabled) if gpu.desired and gpu.needs_change else gpu


def _describe(gpus: Sequence[GpuMigState]) -> str:
    def pending_note(gpu: GpuMigState) -> str:
        is_satisfied = gpu.pending in (None, gpu.layout.enabled)
        return "" if is_satisfied else f", {'on' if gpu.pending else 'off'} after a reset"

    return "".join(f"GPU {gpu.number}: {gpu.layout}{pending_note(gpu)}\n" for gpu in gpus)
