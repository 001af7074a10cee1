#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: _host_rollout
short_description: Private to the playbooks
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Advances the rollout of a playbook's work on hosts until some host has something to do, and returns their orders.
  - It also takes the options of M(gpufleet.nvidia.driver_upgrade) that shape a rollout, such as C(waves) and C(plan).
  - This module exists only as an action plugin, and may change in any release.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster.connection
attributes:
  check_mode:
    description: The module returns the plan, and gives no order.
    support: full
options:
  action:
    description: The action of the GPURollout.
    type: str
    choices: [HostDriver, Maintenance]
    required: true
  work:
    description: What M(gpufleet.nvidia._check_variables) has made of the playbook's variables.
    type: dict
    default: {}
  serial:
    description: The value of C(upgrade_serial).
    type: raw
    default: 1
  health_checks:
    description: The value of C(upgrade_health_checks).
    type: raw
  wait_timeout:
    description: The value of C(upgrade_wait_timeout).
    type: int
    default: 86400
"""

EXAMPLES = r"""
- name: Run a playbook that works on drained hosts
  ansible.builtin.import_playbook: gpufleet.nvidia.maintain
"""

RETURN = r"""
is_finished:
  description: Whether the run is over. The result then has the fields of M(gpufleet.nvidia.driver_upgrade) that apply.
  type: bool
  returned: unless the input is refused
orders:
  description: Each host that has an order, mapped to C(work) or C(report).
  type: dict
  returned: unless the input is refused
batch:
  description: The hosts that go through the next rounds.
  type: list
  elements: str
  returned: until the run is over
batches:
  description: How many batches the run has had.
  type: int
  returned: unless the input is refused
keeps_batch:
  description: Whether the next round has the same batch as the last.
  type: bool
  returned: unless the input is refused
failure:
  description: Why the run has failed, or an empty string. The playbook fails once it has published the outcome.
  type: str
  returned: when the run is over
drained_hosts:
  description: The hosts that have a scheduler, which drains them.
  type: list
  elements: str
  returned: when the run is over
undrained_changes:
  description: The hosts on which the driver role now has to make changes that need no drain.
  type: list
  elements: str
  returned: when the run is over
failed_hosts:
  description: The C(failed) and C(reasons) of each host that the failure is about.
  type: dict
  returned: when the run is over
"""
