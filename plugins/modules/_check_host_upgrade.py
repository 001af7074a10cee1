#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: _check_host_upgrade
short_description: Private to the roles and playbooks
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Refuses the variables that make no sense for an upgrade of a host's driver, without contacting the host.
  - This module exists only as an action plugin, and may change in any release.
attributes:
  check_mode:
    description: The module changes nothing.
    support: full
options:
  driver_state: {description: The value of C(driver_state)., type: str}
  state: {description: The value of C(upgrade_state)., type: str}
  has_spec: {description: Whether the run has a spec for the cluster., type: bool}
  has_plan: {description: Whether the run writes a plan or keeps to one., type: bool}
  named_hosts: {description: The names in C(upgrade_canary) and C(upgrade_order)., type: list, elements: str}
"""

EXAMPLES = r"""
- name: Run a playbook that upgrades drivers on hosts
  ansible.builtin.import_playbook: gpufleet.nvidia.upgrade
"""

RETURN = r"""
work:
  description: The work for M(gpufleet.nvidia._host_rollout).
  type: dict
  returned: success
named_hosts:
  description: The named hosts of this play. Those without a driver version are left to the upgrade of driver pods.
  type: list
  elements: str
  returned: success
"""
