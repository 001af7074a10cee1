#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: _check_variables
short_description: Private to the playbooks
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Refuses an unknown extra variable that has one of the collection's prefixes, or nearly matches a known one.
  - Refuses a variable that the playbook would ignore, and an C(operands_spec) that is too large to template.
  - This module exists only as an action plugin, and may change in any release.
attributes:
  check_mode:
    description: The module changes nothing.
    support: full
options:
  playbook:
    description: The name of the playbook that is running.
    type: str
    required: true
  has_hosts:
    description: Whether the run changes the driver of any host.
    type: bool
    default: true
  refusals:
    description: Further mistakes to fail with. Each has a C(msg), and an C(if) that says whether it was made.
    type: list
    elements: dict
  maintenance:
    description: The C(tasks), C(reboot), C(mig_config) and C(state) of the maintain playbook, to check too.
    type: dict
  quarantine:
    description: The C(nodes), C(state) and C(drain) of the quarantine playbook. They are returned as they were read,
      with the C(reason).
    type: dict
"""

EXAMPLES = r"""
- name: Run a playbook that checks its variables
  ansible.builtin.import_playbook: gpufleet.nvidia.doctor
"""

RETURN = r"""
work:
  description: The maintenance, as M(gpufleet.nvidia._host_rollout) takes it.
  type: dict
  returned: with O(maintenance)
tasks_path:
  description: The absolute path of the file of tasks, or an empty string.
  type: str
  returned: with O(maintenance)
"""
