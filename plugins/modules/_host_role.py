#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _host_role
short_description: Private to the roles for hosts
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Plans and does the work of one role. Use the roles instead, since this module may change in any release.
  - With C(only_read), a list of prefixes, its action plugin only checks the variables that have them.
attributes:
  check_mode:
    description: Lists the steps.
    support: full
  diff_mode:
    description: Shows the files that cannot hold a secret.
    support: full
options:
  role:
    description: Whose work to do.
    type: str
    choices: [driver, fabric_manager, sentinel, container_toolkit, mig, operator]
    required: true
  settings:
    description: The role's variables, without their prefix.
    type: dict
    required: true
  secrets:
    description: Those of them that no log may show.
    type: dict
    default: {}
  bundle:
    description: The files that the action plugin has sent.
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
  description: What was done or would be, and how the host is.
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
