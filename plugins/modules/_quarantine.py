#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: _quarantine
short_description: Private to the playbooks
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Quarantines or releases several nodes at once, as M(gpufleet.nvidia.gpu_node) does one, and returns the same.
  - It also takes that module's C(state), C(reason), C(user), C(drain) and C(wait_timeout).
  - This module exists only as an action plugin, and may change in any release.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster.connection
attributes:
  check_mode:
    description: The module lists what it would change, and the pods that it would evict.
    support: full
options:
  names:
    description: The nodes' names in Kubernetes.
    type: list
    elements: str
    required: true
  hosts:
    description: What M(gpufleet.nvidia._locate_nodes) has returned as C(kubernetes).
    type: dict
    default: {}
"""

EXAMPLES = r"""
- name: Run the playbook that quarantines nodes
  ansible.builtin.import_playbook: gpufleet.nvidia.quarantine
"""

RETURN = r"""
summary:
  description: The outcome, in a few lines for people.
  type: list
  elements: str
  returned: unless the input is refused
"""
