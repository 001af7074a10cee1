#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: mig_plan_info
short_description: Plan a change of the MIG layout
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Finds the GPUs whose layout differs, the processes on them, and the services that have to stop meanwhile.
  - This is the preflight of the role C(mig). It fails on whatever would block the role, except a missing consent.
extends_documentation_fragment:
  - gpufleet.nvidia.host_plan
options:
  state:
    description: The same as O(gpufleet.nvidia.mig#role:main:mig_state).
    type: str
    choices: [present, absent]
    default: present
  config:
    description: A list of entries in mig-parted's format.
    type: list
    elements: dict
"""

EXAMPLES = r"""
- name: Find out whom turning MIG off would disrupt
  gpufleet.nvidia.mig_plan_info:
    config: [{devices: all, mig-enabled: false}]
  register: plan
"""

RETURN = r"""
pending:
  description: Whether the role has work to do.
  type: bool
  returned: success
steps:
  description: That work, with the processes that each step would disrupt.
  type: list
  elements: str
  returned: success
consent_refusals:
  description: A message for each step that needs a consent which was not given.
  type: list
  elements: str
  returned: success
gpus:
  description: The indexes of the GPUs that would change.
  type: list
  elements: int
  returned: on a host with a GPU, with O(state=present)
"""

from ..module_utils._host.roles import mig, variables
from ..module_utils._host.roles.preflight import run_preflight

OPTIONS = {
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
    "config": {"type": "list", "elements": "dict"},
}


def main() -> None:
    run_preflight(OPTIONS, "mig", variables.Mig, mig.plan)


if __name__ == "__main__":
    main()
