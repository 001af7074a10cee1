#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: rollout_info
short_description: Report the driver rollouts, with their progress and an estimate of their end
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Returns each GPURollout as the last run of M(gpufleet.nvidia.driver_upgrade) or of the operator has left it.
  - It only reads. A halted rollout does not fail the task.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster.connection
attributes:
  check_mode:
    description: The module changes nothing.
    support: full
  diff_mode:
    description: The module changes nothing, so it has no diff.
    support: none
options:
  name:
    description: Report only this GPURollout. The task fails if it does not exist.
    type: str
"""

EXAMPLES = r"""
- name: Read the rollouts
  gpufleet.nvidia.rollout_info:
  register: info

- name: Require that none is halted
  ansible.builtin.assert:
    that: "'Halted' not in info.rollouts | map(attribute='phase')"
    fail_msg: "{{ info.summary }}"
"""

RETURN = r"""
rollouts:
  description: The rollouts, newest first. Times are in RFC 3339.
  type: list
  elements: dict
  returned: success
  contains:
    name: {description: The name of the GPURollout., type: str, sample: driver-3}
    action: {description: "What it does: V(ContainerDriver), V(HostDriver) or V(Maintenance).", type: str}
    pool: {description: "The name of the NVIDIADriver, or V(ClusterPolicy) for the policy's own driver.", type: str}
    target: {description: The version of the driver that it brings or the name of the maintenance., type: str}
    last_good: {description: "The version that a rollback restores, or empty if none is known.", type: str}
    state: {description: "What people have asked for: V(running), V(paused) or V(aborted).", type: str}
    phase:
      description: V(Pending), V(Progressing), V(Soaking), V(Paused), V(Halted), V(Aborted) or V(Complete).
      type: str
    message: {description: What it is doing or waiting for. The wording may change., type: str}
    progress: {description: The upgraded nodes and the total., type: str, sample: 3/10}
    upgraded: {description: How many nodes have had their driver replaced and have validated., type: int}
    total: {description: How many nodes in its scope it has upgraded or has yet to upgrade., type: int}
    in_progress: {description: The nodes that have started and are not back in service., type: list, elements: str}
    out_of_scope: {description: How many outdated nodes are outside its scope., type: int}
    failures:
      description: One condition for each failed node. See C(docs/reference/reasons.md).
      type: list
      elements: dict
    accepted_failures: {description: The nodes whose failures somebody has accepted., type: list, elements: str}
    node_selector: {description: "Its scope, or empty for all nodes.", type: str}
    age: {description: The time since it was created., type: str, sample: 2h5m}
    created: {description: When it was created., type: str}
    finished: {description: "When it ended for good, or empty.", type: str}
    estimated_end:
      description:
        - When it should end, from the time that its nodes have taken so far and from its waves, soak and windows.
        - It is empty before the first node is done, and unless it is pending, progressing or soaking.
      type: str
    events:
      description:
        - Its last 100 Events, each with C(time), C(reason), C(node) and C(message).
        - By default, Kubernetes keeps an Event for an hour.
      type: list
      elements: dict
summary:
  description: One line for each rollout, for people. The wording may change.
  type: list
  elements: str
  returned: success
cluster:
  description: The C(context) and the C(server) that the task used. The context is empty without a kubeconfig.
  type: dict
  returned: unless the input is refused
conditions:
  description: Why the task has failed, as data. See C(docs/reference/reasons.md).
  type: list
  elements: dict
  returned: failure
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.argument_specs import ROLLOUT_INFO_ARGS
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._rollout.tasks.rollout_info import run_rollout_info

    return run_rollout_info


def main() -> None:
    run_as_module(AnsibleModule(**ROLLOUT_INFO_ARGS, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
