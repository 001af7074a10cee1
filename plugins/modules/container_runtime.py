#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: container_runtime
short_description: Add NVIDIA's runtime to containerd, CRI-O, Docker, k3s and RKE2
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Edits each runtime's settings and keeps the user's own. A runtime restarts only after a change. If it does not
    come back, its old files are restored, and the task fails.
  - The files can hold passwords, so there is no diff. The module needs root.
extends_documentation_fragment:
  - gpufleet.nvidia.nvml
attributes:
  check_mode:
    description: The steps are only listed.
    support: full
options:
  names:
    description: The runtimes to configure. By default, these are all that the host has.
    type: list
    elements: str
    default: []
    choices: [containerd, crio, docker, k3s, rke2]
  state:
    description: Whether they have the runtime C(nvidia).
    type: str
    choices: [present, absent]
    default: present
  set_as_default:
    description: Make C(nvidia) the default runtime.
    type: bool
    default: false
  toolkit_is_new:
    description: Whether the toolkit has just been installed. k3s and RKE2 then restart to find it.
    type: bool
    default: false
  restart_timeout:
    description: Seconds to wait for a restarted runtime.
    type: int
    default: 120
  allow_disruption:
    description: Restart a runtime even under GPU work, and Docker even if that stops containers.
    type: bool
    default: false
  consent_variable:
    description: The variable that a refusal names as the way to consent.
    type: str
  tomlkit:
    description: The path of a zip archive of tomlkit on the host. By default, the controller sends its own copy.
    type: path
"""

EXAMPLES = r"""
- name: Make nvidia the default runtime of Docker
  gpufleet.nvidia.container_runtime:
    names: [docker]
    set_as_default: true
"""

RETURN = r"""
steps:
  description: What was written and restarted.
  type: list
  elements: str
  returned: success
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.roles.runtime_tasks import run_container_runtime
from ..module_utils._host.tasks import run_on_host

OPTIONS = {
    "names": {
        "type": "list",
        "elements": "str",
        "default": [],
        "choices": ["containerd", "crio", "docker", "k3s", "rke2"],
    },
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
    "set_as_default": {"type": "bool", "default": False},
    "toolkit_is_new": {"type": "bool", "default": False},
    "restart_timeout": {"type": "int", "default": 120},
    "allow_disruption": {"type": "bool", "default": False},
    "consent_variable": {"type": "str"},
    "tomlkit": {"type": "path"},
    "timeout": {"type": "int", "default": 60},
    "nvml_binding": {"type": "path"},
}


def main() -> None:
    run_on_host(AnsibleModule(OPTIONS, supports_check_mode=True), run_container_runtime)


if __name__ == "__main__":
    main()
