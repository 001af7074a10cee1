#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: mig
short_description: Set the MIG mode and instances of a host's GPUs
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - A GPU that has the desired layout, or that O(config) does not select, is left alone.
  - If a GPU that would change is in use, no GPU is changed, and the message names the processes.
  - Each GPU instance gets one compute instance of its full size.
  - Instances do not survive a reboot, and from Hopper on neither does the mode. The module needs root.
extends_documentation_fragment:
  - gpufleet.nvidia.nvml
attributes:
  check_mode:
    description: Check mode cannot predict a reboot. On some drivers it cannot validate profiles while MIG is off.
    support: partial
    details: The layouts and the processes that would be stopped are reported.
  diff_mode:
    description: Shows each GPU's layout before and after.
    support: full
options:
  config:
    description:
      - The name of one of the GPU Operator's layouts, such as V(all-1g.10gb), V(all-balanced) or V(all-disabled).
      - Or a list of entries in mig-parted's format, with C(devices), C(device-filter), C(mig-enabled) and
        C(mig-devices).
    type: raw
    required: true
  force:
    description: Kill the processes on a GPU that has to change. SIGKILL follows 20 seconds after SIGTERM.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Split every GPU seven ways
  gpufleet.nvidia.mig:
    config: all-1g.10gb

- name: Halve the first GPU and keep the second whole
  gpufleet.nvidia.mig:
    config:
      - devices: [0]
        mig-enabled: true
        mig-devices: {3g.40gb: 2}
      - devices: [1]
        mig-enabled: false
"""

RETURN = r"""
gpus:
  description: Each GPU's state after the task. C(pending) is its mode after a reset, or null if it has no MIG.
  type: list
  elements: dict
  returned: unless the configuration is rejected
  sample: [{index: 0, enabled: true, pending: true, instances: {3g.40gb: 2}}]
stopped:
  description: The processes that O(force) killed, or would kill. C(memory) is in bytes.
  type: list
  elements: dict
  returned: unless the configuration is rejected
  sample: [{pid: 4242, name: python3, memory: 1073741824}]
reboot_required:
  description: Whether a GPU takes its new mode only after a reset. Reboot, then run again to create the instances.
  type: bool
  returned: unless the configuration is rejected
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.tasks import run_mig, run_on_host

OPTIONS = {
    "config": {"type": "raw", "required": True},
    "force": {"type": "bool", "default": False},
    "timeout": {"type": "int", "default": 60},
    "nvml_binding": {"type": "path"},
}


def main() -> None:
    run_on_host(AnsibleModule(OPTIONS, supports_check_mode=True), run_mig)


if __name__ == "__main__":
    main()
