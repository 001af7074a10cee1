#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: dcgm_plan_info
short_description: Choose DCGM's packages for the driver, and plan its host engine
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Chooses a version at which DCGM's packages for the driver's version of CUDA are all available.
  - This is the preflight of the role C(dcgm). It fails on whatever would block the role, except a missing consent.
extends_documentation_fragment:
  - gpufleet.nvidia.host_plan
options:
  state:
    description: The same as O(gpufleet.nvidia.dcgm#role:main:dcgm_state).
    type: str
    choices: [present, latest, absent]
    default: present
  version:
    description: The same as O(gpufleet.nvidia.dcgm#role:main:dcgm_version).
    type: raw
  repository:
    description: The same as O(gpufleet.nvidia.dcgm#role:main:dcgm_repository).
    type: str
  repository_key:
    description: The same as O(gpufleet.nvidia.dcgm#role:main:dcgm_repository_key).
    type: str
"""

EXAMPLES = r"""
- name: Find out what removing DCGM takes
  gpufleet.nvidia.dcgm_plan_info:
    state: absent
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
packages:
  description: The versions to C(install), by name, and the names to C(remove). It is empty if no package changes.
  type: dict
  returned: on a host with a GPU
"""

from ..module_utils._host.roles import dcgm, variables
from ..module_utils._host.roles.preflight import run_preflight

OPTIONS = {
    "state": {"type": "str", "choices": ["present", "latest", "absent"], "default": "present"},
    "version": {"type": "raw"},
    "repository": {"type": "str"},
    "repository_key": {"type": "str", "no_log": False},
}


def main() -> None:
    run_preflight(OPTIONS, "dcgm", variables.Dcgm, dcgm.plan)


if __name__ == "__main__":
    main()
