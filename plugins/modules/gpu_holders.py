#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_holders
short_description: Find who holds a GPU, and refuse to disrupt them or stop them
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Lists the processes that a change would disrupt. The roles run it just before each such change, because a job can
    start at any time.
  - NVIDIA's daemons, its monitors and the sentinel are never listed. M(gpufleet.nvidia.gpu_services) stops those.
  - The module needs root to see the processes of other users.
extends_documentation_fragment:
  - gpufleet.nvidia.nvml
attributes:
  check_mode:
    description: No process is killed.
    support: full
options:
  affected_by:
    description:
      - V(unload) lists every process that has a GPU open.
      - V(restart) lists those that compute, which a restart of Fabric Manager, IMEX or a container runtime can end.
      - V(daemon_reload) lists those in containers whose GPUs systemd does not know of, and would take away at a
        reload.
    type: str
    choices: [unload, restart, daemon_reload]
    default: unload
  if_found:
    description: V(fail) names the processes. V(kill) sends SIGTERM, and SIGKILL 20 seconds later.
    type: str
    choices: [report, fail, kill]
    default: report
  consent_variable:
    description: The variable that a refusal names as the way to consent.
    type: str
"""

EXAMPLES = r"""
- name: Refuse to reload systemd if containers would lose their GPUs
  gpufleet.nvidia.gpu_holders:
    affected_by: daemon_reload
    if_found: fail
"""

RETURN = r"""
holders:
  description: The processes, each with its innermost systemd unit.
  type: list
  elements: dict
  sample: [{pid: 4242, name: python3, unit: train.service, is_job: true}]
  returned: success
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.roles.service_tasks import run_gpu_holders
from ..module_utils._host.tasks import run_on_host

OPTIONS = {
    "affected_by": {"type": "str", "choices": ["unload", "restart", "daemon_reload"], "default": "unload"},
    "if_found": {"type": "str", "choices": ["report", "fail", "kill"], "default": "report"},
    "consent_variable": {"type": "str"},
    "timeout": {"type": "int", "default": 60},
    "nvml_binding": {"type": "path"},
}


def main() -> None:
    run_on_host(AnsibleModule(OPTIONS, supports_check_mode=True), run_gpu_holders)


if __name__ == "__main__":
    main()
