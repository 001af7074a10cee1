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

from ..plugin_utils._role_plan import role_result


class FilterModule:
    def filters(self) -> dict[str, object]:
        return {"_role_result": role_result}
