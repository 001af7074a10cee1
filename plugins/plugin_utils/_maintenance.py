"""Check the variables that say what the maintain playbook is to do, before any host is drained for it."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from ansible.errors import AnsibleError
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.parsing.dataloader import DataLoader

from ..module_utils._common.data import Json, dig
from ..module_utils._common.errors import FleetError

STOPPING_STATES = ("paused", "aborted")


def read_maintenance(given: Mapping[str, Any], loader: DataLoader) -> Json:
    work: Json = {
        "reboot": read_flag("maintain_reboot", given["reboot"]) or False,
        "mig_config": _layout(given["mig_config"]),
    }
    path = Path(str(given["tasks"])).expanduser().resolve() if given["tasks"] else None
    if path:
        work |= {"tasks_name": path.name, "tasks_checksum": _checksum_of_tasks(path, loader)}
    if not (any(work.values()) or given["state"]):
        raise FleetError("There is no work to do. Set maintain_tasks, maintain_reboot or maintain_mig_config.")
    work["only_sets_state"] = given["state"] in STOPPING_STATES or not any(work.values())
    return {"work": work, "tasks_path": str(path or "")}


def needs_of_host(work: Json, report: Json, *, has_health_checks: bool) -> Json:
    """Return whether the run needs root on the host to keep its progress, and whether it has to plan a MIG layout.

    Slurm takes a drain only from root. Without a scheduler, root keeps the progress if the work needs root anyway.
    """
    is_work_for_root = bool(work["reboot"]) or work["mig_config"] is not None
    needs_root = (
        report["scheduler"] == "slurm"
        or has_health_checks
        or (report["scheduler"] == "none" and is_work_for_root)
        or str(report.get("maintenance_path") or "").startswith("/var/lib/gpufleet-")
    )
    has_driver = bool(dig(report, "inspection", "has_driver"))
    return {"needs_root": needs_root, "plans_mig": has_driver and not work["only_sets_state"]}


def read_flag(name: str, value: object) -> bool | None:
    """An empty answer to a survey counts as unset."""
    try:
        return None if value in ("", None) else bool(boolean(value))
    except TypeError:
        raise FleetError(f"{name} must be true or false, and is {value!r}. Nothing was changed.") from None


def _layout(value: Any) -> Any:
    """A survey gives a list of entries as YAML text."""
    with suppress(yaml.YAMLError):
        if isinstance(value, str) and isinstance(parsed := yaml.safe_load(str(value)), list):
            return parsed
    return (value.strip() if isinstance(value, str) else value) or None


def _checksum_of_tasks(path: Path, loader: DataLoader) -> str:
    """The checksum is of the tasks, so an edited comment does not make them other work."""
    if not path.is_file():
        raise FleetError(f"maintain_tasks: there is no file {path}. Give the path of a file of tasks.")
    try:
        tasks = loader.load_from_file(str(path), cache="none")
    except AnsibleError as error:
        raise FleetError(f"maintain_tasks: {path} cannot be read. {error}") from None
    if not (tasks and isinstance(tasks, list) and all(isinstance(task, dict) for task in tasks)):
        raise FleetError(f"maintain_tasks: {path} is not a list of tasks.")
    if any(task.keys() & {"hosts", "import_playbook", "ansible.builtin.import_playbook"} for task in tasks):
        raise FleetError(f"maintain_tasks: {path} is a playbook. Give a file that has only its tasks.")
    return hashlib.sha256(repr(tasks).encode()).hexdigest()
