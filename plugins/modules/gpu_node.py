#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_node
short_description: Drain or quarantine a GPU node, or return it to service
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Drains a node and returns it to service as M(gpufleet.nvidia.driver_upgrade) does, with the same C(upgradePolicy)
    and the same budget. Without a ClusterPolicy or a GPUCluster, the defaults apply.
  - A drained node keeps its slot until it is serving again. Its driver pod, if it has one, is left alone.
  - A quarantined node holds no slot, and stays out of service until it is released. See C(docs/quarantine.md).
extends_documentation_fragment:
  - gpufleet.nvidia.cluster
  - gpufleet.nvidia.cluster.connection
  - gpufleet.nvidia.cluster.waiting
options:
  name:
    description: The node's name in Kubernetes.
    type: str
    required: true
  state:
    description:
      - V(drained) waits for a slot, cordons the node, evicts its GPU pods and stops the operands that hold its GPUs.
      - V(serving) starts the operands, waits for the validator and uncordons the node, unless somebody else had
        cordoned it. A quarantined node stays cordoned, which is no failure.
      - V(quarantined) cordons the node at once, whatever the budget, and records who did that and why.
      - V(released) gives a quarantined node the driver that it has missed, runs the validator and the health checks,
        and returns it to service. If it does not pass, it stays quarantined and the task fails.
    type: str
    choices: [drained, serving, quarantined, released]
    required: true
  reason:
    description: Why the node is quarantined. It is stored as one line of up to 250 characters.
    type: str
    default: ""
    version_added: 0.2.0
  user:
    description: Who quarantines the node. By default this is the user of the AWX job, or else the one that the API
      server names.
    type: str
    default: ""
    version_added: 0.2.0
  drain:
    description: With V(quarantined), evict the node's jobs too. With V(released), evict those that are in the way of
      the health checks.
    type: bool
    default: false
    version_added: 0.2.0
  holder:
    description: One word that identifies who drains the node. It is stored on the node, so that a later run can tell
      its own drain from somebody else's.
    type: str
    default: ""
  wait:
    description: Wait until the node reaches O(state). With V(false), take the steps that are possible now and return.
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: Drain the node before working on its host
  gpufleet.nvidia.gpu_node:
    name: gpu-0
    state: drained

- name: Return the node to service once it passes validation
  gpufleet.nvidia.gpu_node:
    name: gpu-0
    state: serving

- name: Keep new jobs off a sick node
  gpufleet.nvidia.gpu_node:
    name: gpu-0
    state: quarantined
    reason: Xid 79, ticket 4711

- name: Check the repaired node, and return it to service
  gpufleet.nvidia.gpu_node:
    name: gpu-0
    state: released
"""

RETURN = r"""
ready:
  description: Whether the node is in the requested state.
  type: bool
  returned: unless the input is refused
has_slot:
  description: Whether the node holds a slot of the budget for maintenance. Its drain may still be in progress.
  type: bool
  returned: unless the input is refused
holder:
  description: The O(holder) of the node's current drain.
  type: str
  returned: unless the input is refused
reasons:
  description: What the node is waiting for.
  type: list
  elements: str
  returned: unless the input is refused
changes:
  description: Each node, pod and Lease that was written, or would be in check mode. An evicted pod counts as deleted.
  type: list
  elements: dict
  returned: unless the input is refused
impact:
  description: The drain's impact, in the format of M(gpufleet.nvidia.driver_upgrade).
  type: dict
  returned: unless the input is refused
blockers:
  description: The pods that block the node's drain, each with the remediation.
  type: list
  elements: str
  returned: unless the input is refused
waits_for:
  description: The pods that C(upgradePolicy.waitForCompletion) lets finish first, as C(namespace/name).
  type: list
  elements: str
  returned: if there are any
  version_added: 0.2.0
refusals:
  description: The node's name mapped to the reason why its drain cannot start now.
  type: dict
  returned: if there are any
  version_added: 0.2.0
cluster:
  description: The C(context) and the C(server) that the task used. The context is empty without a kubeconfig.
  type: dict
  returned: unless the input is refused
  version_added: 0.2.0
conditions:
  description: Why the task is not ready or has failed, as data. See C(docs/reference/reasons.md).
  type: list
  elements: dict
  returned: always
  version_added: 0.2.0
summary:
  description: The outcome, in a few lines for people. The wording may change.
  type: list
  elements: str
  returned: unless the input is refused
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.argument_specs import GPU_NODE_ARGS
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._rollout.tasks.gpu_node import run_gpu_node

    return run_gpu_node


def main() -> None:
    run_as_module(AnsibleModule(**GPU_NODE_ARGS, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
