#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _operator
short_description: Private to the operator role
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Installs the CRDs that are missing, and the operator's Deployment. Use the role instead, since this module may
    change in any release.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster
  - gpufleet.nvidia.cluster.connection
  - gpufleet.nvidia.cluster.waiting
options:
  deployment:
    description: The role's variables, without their prefix. Without this option, only the CRDs are installed.
    type: dict
  state:
    description: Whether the operator's Deployment should exist.
    type: str
    choices: [present, absent]
    default: present
"""

EXAMPLES = r"""
- name: Keep the cluster converged
  ansible.builtin.import_role:
    name: gpufleet.nvidia.operator
"""

RETURN = r"""
summary:
  description: The changes that were made, or that would be made in check mode.
  type: list
  elements: str
  returned: success
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.argument_specs import OPERATOR_ARGS
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._manager.deployment.tasks import run_operator

    return run_operator


def main() -> None:
    run_as_module(AnsibleModule(**OPERATOR_ARGS, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
