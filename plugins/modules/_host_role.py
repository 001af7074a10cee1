#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _host_role
short_description: Run one of the host roles (private)
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Plans and executes the steps of one role. Use the roles instead, because this module may change in any release.
  - With C(only_read), a list of prefixes, the action plugin only validates the variables with those prefixes.
attributes:
  check_mode:
    description: Lists the steps.
    support: full
  diff_mode:
    description: Shows the files that cannot hold a secret.
    support: full
options:
  role:
    description: The role to run.
    type: str
    choices: [driver, fabric_manager, sentinel, container_toolkit, mig, operator]
    required: true
  settings:
    description: The role's variables, without their prefix.
    type: dict
    required: true
  secrets:
    description: The role's variables that must not appear in any log.
    type: dict
    default: {}
  bundle:
    description: The archive of files that the action plugin has sent.
    type: path
    required: true
"""

EXAMPLES = r"""
- name: Install the driver
  ansible.builtin.import_role:
    name: gpufleet.nvidia.driver
"""

RETURN = r"""
summary:
  description: The steps that ran, or that would run in check mode, and the state of the host.
  type: list
  elements: str
  returned: success
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.roles.task import PLANNERS, run_role
from ..module_utils._host.tasks import run_on_host

OPTIONS = {
    "role": {"type": "str", "required": True, "choices": list(PLANNERS)},
    "settings": {"type": "dict", "required": True},
    "secrets": {"type": "dict", "default": {}, "no_log": True},
    "bundle": {"type": "path", "required": True},
}


def main() -> None:
    run_on_host(AnsibleModule(OPTIONS, supports_check_mode=True), run_role)


if __name__ == "__main__":
    main()
