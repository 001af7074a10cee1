#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: _report
short_description: Private to the playbooks
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Prints plain lines within 120 columns, and then publishes a run's outcome or fails.
  - This module exists only as an action plugin, and may change in any release.
attributes:
  check_mode:
    description: The module changes nothing.
    support: full
options:
  result:
    description: A task's result. Its C(summary) is printed, or the task fails with its C(msg).
    type: dict
  lines:
    description: The lines to print. Long ones are wrapped between words.
    type: list
    elements: str
  failure:
    description: Unless this text is empty, the task fails with it. Ansible takes no O(stats) from a failed task.
    type: str
  stats:
    description: The data to publish, as M(ansible.builtin.set_stats) does.
    type: dict
  aggregate:
    description: Whether O(stats) is merged with what other hosts have published.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Run a playbook that prints a summary
  ansible.builtin.import_playbook: gpufleet.nvidia.doctor
"""

RETURN = r"""
"""
