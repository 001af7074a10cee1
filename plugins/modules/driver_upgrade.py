#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: driver_upgrade
short_description: Move nodes to the wanted driver, within a budget
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Cordons each node whose driver differs from the stored spec, evicts its GPU pods, replaces the driver, waits for
    the validator and uncordons it, as the C(upgradePolicy) of its ClusterPolicy or NVIDIADriver allows.
  - Apply the spec first, with M(gpufleet.nvidia.cluster_policy) or M(gpufleet.nvidia.nvidia_driver).
  - A driver that fails stops the further nodes of its pool. A node that cannot be emptied keeps its driver.
  - All state is on the nodes. A run finishes the nodes that an earlier one began, whatever its own options, and
    runs at the same time share one budget.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster
  - gpufleet.nvidia.cluster.connection
  - gpufleet.nvidia.cluster.waiting
options:
  node_selector:
    description: Start only these nodes. A mapping of labels, or a selector as C(kubectl -l) takes it.
    type: raw
  only_auto:
    description: Start only nodes whose policy or pool has C(autoUpgrade) on. Otherwise, calling this is the consent.
    type: bool
    default: false
  canary:
    description: Nodes that must have validated before any other starts. They need not match O(node_selector).
    type: list
    elements: str
    default: []
  order:
    description: Nodes to start first, in exactly this order. Of the others, idle ones go first and blocked ones last.
    type: list
    elements: str
    default: []
  topology_key:
    description:
      - A node label, such as V(nvidia.com/gpu.clique). Nodes with the same value go together and count as one.
      - It overrides C(upgradePolicy.topologyKey).
    type: str
  rollback:
    description:
      - If the new driver fails, store the image that the node ran before and upgrade to that. The task still fails.
      - It needs O(wait).
    type: bool
    default: false
  wait:
    description: Go on until every node is done. With V(false), take the steps that are due and return.
    type: bool
    default: true
  wait_timeout:
    description: Seconds for the whole upgrade. Nodes that are under way then stay cordoned, for the next run.
    type: int
    default: 86400
"""

EXAMPLES = r"""
- name: Store the new version
  gpufleet.nvidia.cluster_policy:
    spec:
      driver:
        version: "580.105.08"

- name: Try it on one node, then on the rest, and go back if it fails
  gpufleet.nvidia.driver_upgrade:
    canary: [gpu-0]
    rollback: true
"""

RETURN = r"""
ready:
  description: Whether no node is under way, and every node that this task may start has the wanted driver.
  type: bool
  returned: unless the input is refused
reasons:
  description: What each node that is not done waits for.
  type: list
  elements: str
  returned: unless the input is refused
  sample: ["gpu-1: waiting for a slot: maxParallelUpgrades is 1, used by gpu-0 (pod-restart-required)."]
changes:
  description: Each node, pod and Lease that was written, or would be. An evicted pod counts as deleted.
  type: list
  elements: dict
  returned: unless the input is refused
impact:
  description: What this run did, together with what it has left to do.
  type: dict
  returned: unless the input is refused
  contains:
    restarts:
      description: How many pods of the driver and the operands restart, by the name of their DaemonSet.
      type: dict
    upgrades:
      description: The nodes.
      type: list
      elements: str
    evictions:
      description: The pods to evict, as C(namespace/name).
      type: list
      elements: str
blockers:
  description: What holds up a node, or will, each with the pod and the way forward.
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
  description: By node, why no upgrade would start there as things stand.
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

from functools import partial

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.argument_specs import DRIVER_UPGRADE
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._controllers.policy.tasks import store_spec
    from ..module_utils._rollout.tasks.driver_upgrade import run_driver_upgrade

    return partial(run_driver_upgrade, store_spec=store_spec)


def main() -> None:
    run_as_module(AnsibleModule(**DRIVER_UPGRADE, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
