#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: _role_report
short_description: Private to the roles and playbooks
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Returns a host role's result. It prints the role's summary, unless a playbook prints one for the whole run.
  - This module exists only as an action plugin, and may change in any release.
attributes:
  check_mode:
    description: The module changes nothing.
    support: full
options:
  plan: {description: The role's plan., type: dict, required: true}
  is_done: {description: Whether the role has carried out the plan., type: bool, default: true}
  rebooted: {description: Whether the role has rebooted the host., type: bool, default: false}
  reboot_required: {description: Whether the host still has to reboot., type: bool, default: false}
  status: {description: The last line of the summary. It defaults to that of the plan., type: str}
"""

EXAMPLES = r"""
- name: Run a role
  ansible.builtin.import_role:
    name: gpufleet.nvidia.driver
"""

RETURN = r"""
"""
