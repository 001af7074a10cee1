# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: fleet_page
short_description: Turn the result of fleet_info into one HTML page
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - The page has a map of the fleet by state and driver version, and each cause with its nodes.
  - The page loads no other file and runs no script. Text from the cluster is escaped.
options:
  _input:
    description: The result of M(gpufleet.nvidia.fleet_info).
    type: dict
    required: true
"""

EXAMPLES = r"""
- name: Gather the state of the fleet
  gpufleet.nvidia.fleet_info:
  register: fleet

- name: Write the page
  ansible.builtin.copy:
    dest: fleet.html
    content: "{{ fleet | gpufleet.nvidia.fleet_page }}"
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

from ..module_utils._health.doctor.page import render_page


def fleet_page(report: Any) -> str:
    if not (isinstance(report, dict) and report.keys() >= {"nodes", "causes", "states", "time"}):
        raise AnsibleError("fleet_page takes the result of fleet_info.")
    return render_page(report)


class FilterModule:
    def filters(self) -> dict[str, Callable[[Any], str]]:
        return {"fleet_page": fleet_page}
