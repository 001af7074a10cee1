#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _operator_host_info
short_description: Private to the role operator
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Checks that the host can run the operator's systemd unit, and fills in the host's defaults. This module may change
    in any release.
attributes:
  check_mode:
    description: The module changes nothing.
    support: full
options:
  user:
    description: The same as O(gpufleet.nvidia.operator#role:main:operator_user).
    type: str
  python:
    description: The same as O(gpufleet.nvidia.operator#role:main:operator_python).
    type: str
  collections_path:
    description: The same as O(gpufleet.nvidia.operator#role:main:operator_collections_path).
    type: str
  kubeconfig:
    description: The same as O(gpufleet.nvidia.operator#role:main:operator_kubeconfig).
    type: str
  context:
    description: The same as O(gpufleet.nvidia.operator#role:main:operator_context).
    type: str
  environment:
    description: The same as O(gpufleet.nvidia.operator#role:main:operator_environment).
    type: dict
    default: {}
"""

EXAMPLES = r"""
- name: Run the role
  ansible.builtin.import_role:
    name: gpufleet.nvidia.operator
"""

RETURN = r"""
context:
  description: The context that the unit keeps to.
  type: str
  returned: success
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.base import Json
from ..module_utils._host.roles import operator, variables
from ..module_utils._host.roles.preflight import hiding
from ..module_utils._host.roles.settings import Settings
from ..module_utils._host.tasks import run_on_host

OPTIONS = {
    "user": {"type": "str"},
    "python": {"type": "str"},
    "collections_path": {"type": "str"},
    "kubeconfig": {"type": "str"},
    "context": {"type": "str"},
    "environment": {"type": "dict", "default": {}},
}


def resolve(module: AnsibleModule) -> Json:
    with hiding(module, set(module.params["environment"].values()) - {""}):
        return {"changed": False, **operator.resolve(variables.Operator.read(Settings("operator", module.params)))}


def main() -> None:
    run_on_host(AnsibleModule(OPTIONS, supports_check_mode=True), resolve)


if __name__ == "__main__":
    main()
