"""Choose the tasks that carry out a host role's plan, and make the role's result of that plan."""

from __future__ import annotations

from ..module_utils._common.data import Json

APPLY, REMOVE = "apply.yml", "remove.yml"
_PASSED_ON = (
    "has_gpu",
    "is_controller",
    "consent_refusals",
    "advice",
    "version",
    "previous",
    "was_ready",
    "is_in_upgrade",
)


def with_tasks(plan: Json, *, shows_diff: bool, is_verbose: bool) -> Json:
    """Add the file that the role includes next, so that it need not skip the others task by task.

    A preview gives a new file one line in the summary. Only -v shows it whole.
    """
    diffs = plan["write" if is_verbose else "overwrite"] if shows_diff else []
    return plan | {"diffs": diffs, "tasks_file": _tasks_file(plan, has_diffs=bool(diffs))}


def _tasks_file(plan: Json, *, has_diffs: bool) -> str:
    if not plan["pending"]:
        return "verify.yml" if plan.get("wait") else "report.yml"
    if plan["check_mode"]:
        return "preview.yml" if has_diffs and plan["state"] != "absent" else "report.yml"
    if plan["refusal"]:
        return "../../common/tasks/refuse.yml"
    return REMOVE if plan["state"] == "absent" else APPLY


def role_result(
    plan: Json,
    *,
    is_done: bool = True,
    rebooted: bool = False,
    reboot_required: bool = False,
    status: str = "",
) -> Json:
    is_pending = plan["pending"] and (plan["check_mode"] or not is_done)
    steps = [*plan["steps"], "reboot"] if rebooted else plan["steps"]
    summary = [f"{'would' if is_pending else 'did'} {step}" for step in steps]
    summary += [*plan["notes"], *plan["consent_refusals"]]
    if not is_pending and (last_line := status or plan["status"]):
        summary.append(last_line)
    return {
        "changed": plan["pending"] and (is_done or plan["check_mode"]),
        "failed": False,
        "pending": is_pending,
        "disrupts": plan.get("disrupts", False),
        "needs_consent": bool(plan["consent_refusals"]),
        "reboot_required": reboot_required,
        "summary": summary,
        **{key: plan[key] for key in _PASSED_ON if key in plan},
    }
