#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: _locate_nodes
short_description: Private to the playbooks
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Finds each host or node in Kubernetes or in Slurm, from what M(gpufleet.nvidia._host_report) has located.
  - This module exists only as an action plugin, and may change in any release.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster.connection
attributes:
  check_mode:
    description: The module only reads.
    support: full
options:
  names:
    description: The names of the hosts or of the nodes.
    type: list
    elements: str
    required: true
  purpose:
    description: V(rollout) for work on hosts, or else the value of C(quarantine_state).
    type: str
    choices: [rollout, quarantined, released]
    required: true
  scheduler:
    description: The value of C(upgrade_scheduler) for the names that are not in the inventory.
    type: str
    choices: [auto, kubernetes, slurm, none]
    default: auto
  is_final:
    description: No further host will be asked, so refuse a name that is not found.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Run a playbook that finds its nodes
  ansible.builtin.import_playbook: gpufleet.nvidia.quarantine
"""

RETURN = r"""
left_out:
  description: The quarantined hosts that a rollout goes round.
  type: list
  elements: str
  returned: success
is_every_host_left_out:
  description: Whether the rollout has no other host.
  type: bool
  returned: success
kubernetes:
  description: Each node of Kubernetes, mapped to its host's C(name) and C(driver_version).
  type: dict
  returned: success
slurm:
  description: Each host that is to give Slurm an order, mapped to the nodes that the order is for.
  type: dict
  returned: success
ask_peers_about:
  description: The nodes about which other hosts have to be asked.
  type: list
  elements: str
  returned: success
"""
