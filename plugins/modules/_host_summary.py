#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: _host_summary
short_description: Private to the roles and playbooks
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Prints one summary for all hosts, and publishes the artifact C(gpufleet_hosts).
  - This module exists only as an action plugin, and may change in any release.
attributes:
  check_mode:
    description: The module changes nothing.
    support: full
options:
  rollout: {description: The last result of M(gpufleet.nvidia._host_rollout)., type: dict}
  is_told_later: {description: Leave the summary of a rollout that has succeeded to a later play., type: bool}
  if_failed: {description: Do nothing unless a host has failed., type: bool, default: false}
"""

EXAMPLES = r"""
- name: Run a playbook that works on hosts
  ansible.builtin.import_playbook: gpufleet.nvidia.hosts
"""

RETURN = r"""
untold:
  description: The C(details) of the summary, which come before the rollout's own.
  type: dict
  returned: if the summary is left to a later play
failures:
  description: A short message for each host that the playbook has to fail.
  type: dict
  returned: always
"""
