#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_node
short_description: Take the GPU work off one node for maintenance, and put it back
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Empties and returns a node as M(gpufleet.nvidia.driver_upgrade) does, by the same C(upgradePolicy) and inside the
    same budget. Without a ClusterPolicy or a GPUCluster, the defaults apply.
  - A drained node keeps its slot until it is serving again. Its driver pod, if it has one, is left alone.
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
      - V(serving) starts the operands, waits for the validator and lifts the cordon, unless somebody else had set it.
    type: str
    choices: [drained, serving]
    required: true
  holder:
    description: One word for who drains it. It is kept on the node, so that a
      later run can tell its own drain from another's.
    type: str
    default: ""
  wait:
    description: Go on until the node is in that state. With V(false), take the steps that are due and return.
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: Empty the node before working on its host
  gpufleet.nvidia.gpu_node:
    name: gpu-0
    state: drained

- name: Put it back once it has validated
  gpufleet.nvidia.gpu_node:
    name: gpu-0
    state: serving
"""

RETURN = r"""
ready:
  description: Whether the node is in the state that was asked for.
  type: bool
  returned: unless the input is refused
has_slot:
  description: Whether the node holds a slot of the budget for its maintenance, though it may not be empty yet.
  type: bool
  returned: unless the input is refused
holder:
  description: The O(holder) of the drain that the node is in.
  type: str
  returned: unless the input is refused
reasons:
  description: What it waits for.
  type: list
  elements: str
  returned: unless the input is refused
changes:
  description: Each node, pod and Lease that was written, or would be. An evicted pod counts as deleted.
  type: list
  elements: dict
  returned: unless the input is refused
impact:
  description: As for M(gpufleet.nvidia.driver_upgrade). Only C(evictions) holds anything.
  type: dict
  returned: unless the input is refused
blockers:
  description: The pods that keep the node from being emptied, each with the way forward.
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
  description: By node, why it would not be drained as things stand.
  type: dict
  returned: if there are any
  version_added: 0.2.0
cluster:
  description: The C(context) and the C(server) that the task used. The context is empty without a kubeconfig.
  type: dict
  returned: unless the input is refused
  version_added: 0.2.0
conditions:
  description:
    - Why it is not ready or has failed, as data.
    - Each has a C(subject), a C(reason) for programs, a C(message) and a C(remediation) for people, C(retryable) for
      whether waiting can help, and the C(nodes), C(pod) and C(container) that it is about, where there are any.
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

from ..module_utils._ansible.argument_specs import GPU_NODE
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._rollout.tasks.gpu_node import run_gpu_node

    return run_gpu_node


def main() -> None:
    run_as_module(AnsibleModule(**GPU_NODE, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
