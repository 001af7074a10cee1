#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: container_toolkit_plan_info
short_description: Choose the container toolkit's packages, and plan the runtimes' settings
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Chooses a version at which all of the toolkit's packages are available, and finds the container runtimes that have
    to be configured and restarted.
  - This is the preflight of the role C(container_toolkit). It fails on whatever would block the role, except a
    missing consent.
extends_documentation_fragment:
  - gpufleet.nvidia.host_plan
options:
  state:
    description: The same as O(gpufleet.nvidia.container_toolkit#role:main:container_toolkit_state).
    type: str
    choices: [present, latest, absent]
    default: present
  version:
    description: The same as O(gpufleet.nvidia.container_toolkit#role:main:container_toolkit_version).
    type: str
  runtimes:
    description: The same as O(gpufleet.nvidia.container_toolkit#role:main:container_toolkit_runtimes).
    type: list
    elements: str
    default: []
  set_as_default:
    description: The same as O(gpufleet.nvidia.container_toolkit#role:main:container_toolkit_set_as_default).
    type: bool
    default: false
  repository:
    description: The same as O(gpufleet.nvidia.container_toolkit#role:main:container_toolkit_repository).
    type: str
  tomlkit:
    description: The path of a zip archive of tomlkit on the host. By default, the controller sends its own copy.
    type: path
"""

EXAMPLES = r"""
- name: Find out what removing the toolkit takes
  gpufleet.nvidia.container_toolkit_plan_info:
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
package_manager:
  description: V(apt), V(dnf) or V(zypper).
  type: str
  returned: on a host with a GPU
packages:
  description: The versions to C(install), by name, and the names to C(remove). It is empty if no package changes.
  type: dict
  returned: on a host with a GPU
"""

from ..module_utils._host.roles import container_toolkit, variables
from ..module_utils._host.roles.preflight import run_preflight

OPTIONS = {
    "state": {"type": "str", "choices": ["present", "latest", "absent"], "default": "present"},
    "version": {"type": "str"},
    "runtimes": {"type": "list", "elements": "str", "default": []},
    "set_as_default": {"type": "bool", "default": False},
    "repository": {"type": "str"},
    "tomlkit": {"type": "path"},
}


def main() -> None:
    run_preflight(OPTIONS, "container_toolkit", variables.ContainerToolkit, container_toolkit.plan)


if __name__ == "__main__":
    main()
