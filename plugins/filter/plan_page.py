# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: plan_page
short_description: Turn the plan of an upgrade into one HTML page
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - The page has a row for each job with what happens to it, and a timeline of the nodes.
  - The page loads no other file and runs no script. Text from the cluster is escaped.
options:
  _input:
    description: The C(plan) that M(gpufleet.nvidia.driver_upgrade) returns in check mode.
    type: dict
    required: true
"""

EXAMPLES = r"""
- name: Preview the upgrade
  gpufleet.nvidia.driver_upgrade:
  check_mode: true
  register: preview

- name: Write the page
  ansible.builtin.copy:
    dest: plan.html
    content: "{{ preview.plan | gpufleet.nvidia.plan_page }}"
    mode: "0644"
"""

RETURN = r"""
_value:
  description: The HTML page.
  type: str
"""

from collections.abc import Callable
from typing import Any

from ansible.errors import AnsibleError


def plan_page(plan: Any) -> str:
    # Ansible loads every filter of a collection to find one, and this import is slow.
    from ..module_utils._rollout.forecast.page import render_plan_page

    if not (isinstance(plan, dict) and plan.keys() >= {"jobs", "nodes", "waves", "estimated_end"}):
        raise AnsibleError("plan_page takes the plan that driver_upgrade returns in check mode.")
    return render_plan_page(plan)


class FilterModule:
    def filters(self) -> dict[str, Callable[[Any], str]]:
        return {"plan_page": plan_page}
