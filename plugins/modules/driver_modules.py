#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: driver_modules
short_description: Build, unload or load the driver's kernel modules
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Modules that depend on an unloaded one, such as C(nvidia_peermem) or C(gdrdrv), are unloaded first. The host
    records them, and O(state=loaded) loads them again.
  - Free the GPUs first, with M(gpufleet.nvidia.gpu_holders) and M(gpufleet.nvidia.gpu_services). The module needs
    root.
attributes:
  check_mode:
    description: It cannot predict that a module will not unload.
    support: full
options:
  state:
    description: V(built) runs DKMS unless the running kernel has the modules of O(version), and fails if it has none
      afterwards. A package's script can succeed without building anything.
    type: str
    choices: [built, unloaded, loaded]
    required: true
  names:
    description: The modules to unload, by default C(nvidia), or to load, by default C(nvidia) and C(nvidia_uvm).
    type: list
    elements: str
  version:
    description: The driver's version. O(state=built) requires it. O(state=loaded) first unloads a module of any other
      version.
    type: str
  allow_reboot:
    description: If a module cannot be unloaded, return RV(reboot_required) instead of failing. Nothing is then loaded
      until the host has rebooted.
    type: bool
    default: false
  allow_disruption:
    description: Ask for that reboot even if a process has a GPU open.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Unload the driver
  gpufleet.nvidia.driver_modules:
    state: unloaded

- name: Load it again, with its current options
  gpufleet.nvidia.driver_modules:
    state: loaded
"""

RETURN = r"""
reboot_required:
  description: Whether an old module stays until the host reboots.
  type: bool
  returned: success
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.roles.kernel_tasks import run_driver_modules
from ..module_utils._host.tasks import run_on_host

OPTIONS = {
    "state": {"type": "str", "choices": ["built", "unloaded", "loaded"], "required": True},
    "names": {"type": "list", "elements": "str"},
    "version": {"type": "str"},
    "allow_reboot": {"type": "bool", "default": False},
    "allow_disruption": {"type": "bool", "default": False},
}


def main() -> None:
    module = AnsibleModule(OPTIONS, required_if=[("state", "built", ["version"])], supports_check_mode=True)
    run_on_host(module, run_driver_modules)


if __name__ == "__main__":
    main()
