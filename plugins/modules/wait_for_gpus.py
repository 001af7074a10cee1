#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: wait_for_gpus
short_description: Wait until the driver, the NVLink fabric or CUDA works
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Fails with the cause after O(wait_timeout), or at once if waiting cannot help. A failure of Fabric Manager quotes
    its log. The module needs root.
extends_documentation_fragment:
  - gpufleet.nvidia.nvml
attributes:
  check_mode:
    description: The module checks once, and does not wait.
    support: full
options:
  until:
    description:
      - V(driver) checks once that the module matches its libraries, and that NVML sees every GPU.
      - V(fabric) waits until every GPU has joined the fabric. Before Hopper, Fabric Manager's unit and log decide.
      - V(cuda) waits for both, for the daemons and for C(cuInit), and until the unit of the role C(sentinel) says
        C(Ready), if the host has it.
    type: str
    choices: [driver, fabric, cuda]
    default: cuda
  wait_timeout:
    description: Seconds to wait.
    type: int
    default: 600
"""

EXAMPLES = r"""
- name: Wait for the NVLink fabric
  gpufleet.nvidia.wait_for_gpus:
    until: fabric
"""

RETURN = r"""
status:
  description: A line that describes what works.
  type: str
  sample: The NVLink fabric is up.
  returned: success
"""

from functools import partial
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.base import Json
from ..module_utils._host.commands import output_of
from ..module_utils._host.facts import gather_facts
from ..module_utils._host.roles import verification
from ..module_utils._host.tasks import run_on_host

OPTIONS = {
    "until": {"type": "str", "choices": ["driver", "fabric", "cuda"], "default": "cuda"},
    "wait_timeout": {"type": "int", "default": 600},
    "timeout": {"type": "int", "default": 60},
    "nvml_binding": {"type": "path"},
}


def wait(module: AnsibleModule) -> Json:
    facts = partial(gather_facts, Path("/"), module.params["nvml_binding"], output_of, module.params["timeout"])
    timeout = 0 if module.check_mode else module.params["wait_timeout"]
    if module.params["until"] == "driver":
        status = verification.driver_status(facts())
    elif module.params["until"] == "fabric":
        status = verification.wait_for_fabric(facts, timeout)
    else:
        status = verification.wait_for_cuda(facts, timeout, check_mode=module.check_mode)
    return {"changed": False, "status": status}


def main() -> None:
    run_on_host(AnsibleModule(OPTIONS, supports_check_mode=True), wait)


if __name__ == "__main__":
    main()
