# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _role_result
short_description: Private to the roles
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Returns a host role's result, from its plan and the results of later tasks. This filter may change in any release.
options:
  _input: {description: The role's plan., type: dict, required: true}
  is_done: {description: Whether the role has carried out the plan., type: bool, default: true}
  rebooted: {description: Whether the role has rebooted the host., type: bool, default: false}
  reboot_required: {description: Whether the host still has to reboot., type: bool, default: false}
  status: {description: The last line of the summary. It defaults to that of the plan., type: str}
"""

EXAMPLES = r"""
- name: Run a role, which sets driver_result
  ansible.builtin.import_role:
    name: gpufleet.nvidia.driver
"""

RETURN = r"""
_value:
  description: The result.
  type: dict
"""

from typing import Any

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


def role_result(
    plan: dict[str, Any],
    *,
    is_done: bool = True,
    rebooted: bool = False,
    reboot_required: bool = False,
    status: str = "",
) -> dict[str, Any]:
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


class FilterModule:
    def filters(self) -> dict[str, object]:
        return {"_role_result": role_result}
