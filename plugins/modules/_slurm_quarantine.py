#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _slurm_quarantine
short_description: Private to the playbooks
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Quarantines nodes of this host's Slurm cluster, or checks this host and releases its own node. It needs root.
  - The action plugin takes C(nodes), C(state), C(reason), C(user), C(drain) and C(health_checks).
  - This module may change in any release.
attributes:
  check_mode:
    description: The module lists what it would change, and runs no health check.
    support: full
options:
  order:
    description: The action plugin sets this.
    type: dict
    default: {}
  nvml_binding:
    description: The action plugin sets this.
    type: str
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

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.rollout.slurm_quarantine import run_slurm_quarantine
from ..module_utils._host.tasks import run_on_host

ARGUMENT_SPEC = {"order": {"type": "dict", "default": {}}, "nvml_binding": {"type": "str"}}


def main() -> None:
    run_on_host(AnsibleModule(ARGUMENT_SPEC, supports_check_mode=True), run_slurm_quarantine)


if __name__ == "__main__":
    main()
