#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _persistenced_plan_info
short_description: Private to the role driver
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Plans how nvidia-persistenced runs, once the driver's packages have brought its unit. This module may change in
    any release.
extends_documentation_fragment:
  - gpufleet.nvidia.host_plan
"""

EXAMPLES = r"""
- name: Run the role
  ansible.builtin.import_role:
    name: gpufleet.nvidia.driver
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

from ..module_utils._host.roles import persistenced, variables
from ..module_utils._host.roles.preflight import run_preflight


def main() -> None:
    run_preflight({}, "driver", variables.Driver, lambda _, host: persistenced.plan(host))


if __name__ == "__main__":
    main()
