#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _host_report
short_description: Private to the playbooks
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Reports a host's scheduler, its node in Slurm and its GPUs to M(gpufleet.nvidia._host_rollout).
  - Stores the progress of a host outside Kubernetes, drains and resumes its node in Slurm, and runs its health checks,
    as the rollout orders.
  - This module may change in any release.
attributes:
  check_mode:
    description: A preview gives no order, so the module only reads.
    support: full
options:
  scheduler:
    description: The value of C(upgrade_scheduler).
    type: str
    default: auto
  drain:
    description: The value of C(upgrade_drain).
    type: raw
  node_name:
    description: The host's name in its scheduler, if that is not its own.
    type: str
    default: ""
  inspect:
    description: Look at the GPUs too.
    type: bool
  peers:
    description: Ask Slurm about these hosts too.
    type: list
    elements: str
  locate:
    description: Note the host's scheduler for M(gpufleet.nvidia._locate_nodes). It is contacted if it C(is_reachable).
    type: dict
  enrol:
    description: Make the host one of the run's, with its C(role_plan) and the C(consent_prefix) of its variables.
    type: dict
  maintenance:
    description: The work of the maintain playbook, to learn what that needs on this host.
    type: dict
  follow_order:
    description: Carry out the host's order for this round, up to its step.
    type: bool
  health_checks:
    description: The value of C(upgrade_health_checks).
    type: raw
  progress_path:
    description: The file for the host's progress. By default, it depends on whether the module runs as root.
    type: str
    default: ""
  outcome:
    description: Report the C(status) of the host's step. The error of a failure is that of the rescued task.
    type: dict
  order:
    description: The action plugin sets this.
    type: dict
    default: {}
  slurm_cluster:
    description: The action plugin sets this.
    type: str
    default: ""
  nvml_binding:
    description: The action plugin sets this.
    type: str
"""

EXAMPLES = r"""
- name: Run a playbook that works on drained hosts
  ansible.builtin.import_playbook: gpufleet.nvidia.maintain
"""

RETURN = r"""
scheduler:
  description: Which of C(kubernetes), C(slurm) and C(none) drains the host.
  type: str
  returned: without O(follow_order) and O(outcome)
maintenance_path:
  description: The file that has the progress of an unfinished maintenance, or an empty string.
  type: str
  returned: without O(enrol), O(follow_order) and O(outcome)
needs_root:
  description: Whether the maintenance needs root to keep its progress.
  type: bool
  returned: with O(maintenance)
plans_mig:
  description: Whether the mig role has to plan a layout.
  type: bool
  returned: with O(maintenance)
step:
  description: The step that the playbook has to take on the host now, or an empty string.
  type: str
  returned: with O(follow_order)
version:
  description: The driver that the step installs.
  type: str
  returned: with O(follow_order)
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.rollout.task import run_host_report
from ..module_utils._host.tasks import run_on_host

ARGUMENT_SPEC = {
    "scheduler": {"type": "str", "default": "auto"},
    "drain": {"type": "raw"},
    "node_name": {"type": "str", "default": ""},
    "inspect": {"type": "bool"},
    "peers": {"type": "list", "elements": "str"},
    "locate": {"type": "dict"},
    "enrol": {"type": "dict"},
    "maintenance": {"type": "dict"},
    "follow_order": {"type": "bool"},
    "health_checks": {"type": "raw"},
    "progress_path": {"type": "str", "default": ""},
    "outcome": {"type": "dict"},
    "order": {"type": "dict", "default": {}},
    "slurm_cluster": {"type": "str", "default": ""},
    "nvml_binding": {"type": "str"},
}


def main() -> None:
    run_on_host(AnsibleModule(ARGUMENT_SPEC, supports_check_mode=True), run_host_report)


if __name__ == "__main__":
    main()
