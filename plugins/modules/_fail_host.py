#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: _fail_host
short_description: Private to the roles and playbooks
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Fails a host, or notes why it has failed. A playbook prints a cause once for all the hosts that share it.
  - This module exists only as an action plugin, and may change in any release.
attributes:
  check_mode:
    description: The module changes nothing.
    support: full
options:
  msg: {description: Fail with this cause., type: str}
  connection_error: {description: Fail because the host does not answer. O(msg) is then the next step., type: str}
  verdict: {description: "Unless this is empty, fail with it. It points to a cause in the summary.", type: str}
  refused_plan: {description: Fail because this plan of a role needs a consent., type: dict}
  rescued: {description: "In a rescue, note the error of the task that has failed, and fail again.", type: bool}
  fails: {description: "With O(rescued), whether to fail again.", type: bool, default: true}
"""

EXAMPLES = r"""
- name: Run a role
  ansible.builtin.import_role:
    name: gpufleet.nvidia.driver
"""

RETURN = r"""
"""
