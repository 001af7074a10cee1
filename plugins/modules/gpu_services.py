#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_services
short_description: Stop the services that hold the GPUs, and start the same ones again
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - The host records which units were stopped, so that a later run starts them if this one is killed.
  - A unit that does not start again gives a warning. The module needs root.
attributes:
  check_mode:
    description: The units are only listed.
    support: full
options:
  state:
    description: V(stopped) stops those of O(names) that run. V(restored) starts all that were stopped.
    type: str
    choices: [stopped, restored]
    required: true
  names:
    description: The units to stop. By default, these are NVIDIA's daemons and monitors, and the units of the roles.
    type: list
    elements: str
"""

EXAMPLES = r"""
- name: Stop the monitor
  gpufleet.nvidia.gpu_services:
    state: stopped
    names: [nvidia-dcgm.service]

- name: Start it again if it ran
  gpufleet.nvidia.gpu_services:
    state: restored
"""

RETURN = r"""
units:
  description: The units that were stopped or started.
  type: list
  elements: str
  returned: success
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.roles.service_tasks import run_gpu_services
from ..module_utils._host.tasks import run_on_host

OPTIONS = {
    "state": {"type": "str", "choices": ["stopped", "restored"], "required": True},
    "names": {"type": "list", "elements": "str"},
}


def main() -> None:
    run_on_host(AnsibleModule(OPTIONS, supports_check_mode=True), run_gpu_services)


if __name__ == "__main__":
    main()
