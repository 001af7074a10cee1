#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: fabric_manager_plan_info
short_description: Plan how Fabric Manager and IMEX run
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Finds out which of the two the hardware needs, and whether they have to be configured, started or masked.
  - This is the preflight of the role C(fabric_manager). It fails on whatever would block the role, except a missing
    consent.
extends_documentation_fragment:
  - gpufleet.nvidia.host_plan
options:
  config:
    description: The same as O(gpufleet.nvidia.fabric_manager#role:main:fabric_manager_config).
    type: dict
    default: {}
  imex:
    description: The same as O(gpufleet.nvidia.fabric_manager#role:main:fabric_manager_imex).
    type: str
    choices: [auto, host, masked, unmanaged]
    default: auto
  imex_nodes:
    description: The same as O(gpufleet.nvidia.fabric_manager#role:main:fabric_manager_imex_nodes).
    type: list
    elements: str
    default: []
"""

EXAMPLES = r"""
- name: Find out whom a lower log level would disrupt
  gpufleet.nvidia.fabric_manager_plan_info:
    config: {LOG_LEVEL: 3}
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
"""

from ..module_utils._host.roles import fabric_manager, variables
from ..module_utils._host.roles.preflight import run_preflight

OPTIONS = {
    "config": {"type": "dict", "default": {}},
    "imex": {"type": "str", "choices": ["auto", "host", "masked", "unmanaged"], "default": "auto"},
    "imex_nodes": {"type": "list", "elements": "str", "default": []},
}


def main() -> None:
    run_preflight(OPTIONS, "fabric_manager", variables.FabricManager, fabric_manager.plan)


if __name__ == "__main__":
    main()
