#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: driver_lock
short_description: Hold the driver's packages at one version
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Locks the installed packages of the driver, Fabric Manager, NSCQ and IMEX, with apt's holds and a pin, dnf's
    versionlock plugin, or zypper's locks. Other locks are left alone. The module needs root.
attributes:
  check_mode:
    description: No lock is changed.
    support: full
options:
  state:
    description: V(moving) lets a transaction through apt's lock, and pins the new version. It does nothing for dnf
      and zypper, which use the settings from M(gpufleet.nvidia.package_download).
    type: str
    choices: [locked, moving, unlocked]
    default: locked
  version:
    description: The driver's version. It defaults to the one that most of its packages have.
    type: str
  companions_only:
    description: Lock only Fabric Manager, NSCQ, NVSDM, NVLSM and IMEX, as for a driver that someone else manages.
    type: bool
    default: false
  install:
    description: The version of each package to install, by name, with its revision.
    type: dict
    default: {}
  remove:
    description: The packages that the transaction removes.
    type: list
    elements: str
    default: []
  prefer:
    description: The version, with its revision, that apt should prefer for NVIDIA's packages among the dependencies.
    type: str
"""

EXAMPLES = r"""
- name: Lock the installed driver
  gpufleet.nvidia.driver_lock:
"""

RETURN = r"""
packages:
  description: The locked packages.
  type: list
  elements: str
  returned: unless O(state=moving)
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.roles.package_tasks import run_driver_lock
from ..module_utils._host.tasks import run_on_host

OPTIONS = {
    "state": {"type": "str", "choices": ["locked", "moving", "unlocked"], "default": "locked"},
    "version": {"type": "str"},
    "companions_only": {"type": "bool", "default": False},
    "install": {"type": "dict", "default": {}},
    "remove": {"type": "list", "elements": "str", "default": []},
    "prefer": {"type": "str"},
}


def main() -> None:
    run_on_host(AnsibleModule(OPTIONS, supports_check_mode=True), run_driver_lock)


if __name__ == "__main__":
    main()
