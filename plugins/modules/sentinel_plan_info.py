#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: sentinel_plan_info
short_description: Plan the unit that reports whether CUDA works
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Finds out whether the unit and its code are current, and whether the host is ready already.
  - This is the preflight of the role C(sentinel). It fails on whatever would block the role, except a missing
    consent.
extends_documentation_fragment:
  - gpufleet.nvidia.host_plan
options:
  state:
    description: The same as O(gpufleet.nvidia.sentinel#role:main:sentinel_state).
    type: str
    choices: [present, absent]
    default: present
  wait:
    description: The same as O(gpufleet.nvidia.sentinel#role:main:sentinel_wait).
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: Find out what removing the sentinel takes
  gpufleet.nvidia.sentinel_plan_info:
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
"""

from ..module_utils._host.roles import sentinel, variables
from ..module_utils._host.roles.preflight import run_preflight

OPTIONS = {
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
    "wait": {"type": "bool", "default": True},
}


def main() -> None:
    run_preflight(OPTIONS, "sentinel", variables.Sentinel, sentinel.plan)


if __name__ == "__main__":
    main()
