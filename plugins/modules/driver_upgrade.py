#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: driver_upgrade
short_description: Upgrade the nodes' drivers within a disruption budget
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Cordons each node whose driver differs from the stored spec, evicts its GPU pods, replaces the driver, waits for
    the validator and uncordons it, as the C(upgradePolicy) of its ClusterPolicy or NVIDIADriver allows.
  - Apply the spec first, with M(gpufleet.nvidia.cluster_policy) or M(gpufleet.nvidia.nvidia_driver).
  - Each pool's upgrade is a GPURollout, which keeps its limits and its failures for every later run and the operator.
    An option that a run leaves out stays as it is stored. Concurrent runs share one budget.
  - One driver is replaced until one has succeeded, and a failed driver halts the rollout. A node that cannot be drained
    keeps its driver.
  - A job's nodes go together, and each job is interrupted once at most. A node returns only when it has all its GPUs
    and has passed the C(healthChecks).
  - Nodes that a scope, a window, a freeze, a pause, an abort, a job or a plan holds are reported. The task neither
    waits nor fails.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster
  - gpufleet.nvidia.cluster.connection
  - gpufleet.nvidia.cluster.waiting
  - gpufleet.nvidia.cluster.unready
  - gpufleet.nvidia.cluster.rollout
options:
  only_auto:
    description:
      - Start only nodes whose policy or pool has C(autoUpgrade) on, and keep the stored scope and an abort.
      - A node whose GPUs cannot run the driver then does not fail the task.
      - With V(false), this is a manual upgrade, and that field is ignored.
    type: bool
    default: false
  wait:
    description: Wait until every node is done. With V(false), take the steps that are possible now and return.
    type: bool
    default: true
  wait_timeout:
    description: The timeout for the whole upgrade, in seconds. Nodes in progress then stay cordoned for the next run.
    type: int
    default: 86400
"""

EXAMPLES = r"""
- name: Store the new version
  gpufleet.nvidia.cluster_policy:
    spec:
      driver:
        version: "580.105.08"

- name: Upgrade one canary node, then the rest, and roll back if the driver fails
  gpufleet.nvidia.driver_upgrade:
    canary: [gpu-0]
    rollback: true
"""

RETURN = r"""
ready:
  description: Whether no node is in progress, and every node that this task may start now has the desired driver.
  type: bool
  returned: unless the input is refused
reasons:
  description: What each unfinished node is waiting for.
  type: list
  elements: str
  returned: unless the input is refused
  sample: ["gpu-1: waiting for a slot: maxParallelUpgrades is 1, used by gpu-0 (pod-restart-required)."]
changes:
  description: Each object that was written, or would be in check mode. An evicted pod counts as deleted.
  type: list
  elements: dict
  returned: unless the input is refused
impact:
  description: The disruption of the upgrade, including both what this run did and what remains to be done.
  type: dict
  returned: unless the input is refused
  contains:
    restarts:
      description: How many pods of the driver and the operands restart, by the name of their DaemonSet.
      type: dict
    upgrades:
      description: The nodes that were upgraded or still need an upgrade.
      type: list
      elements: str
    evictions:
      description: The pods to evict, as C(namespace/name).
      type: list
      elements: str
blockers:
  description: What blocks a node's drain now or will block it later, each with the pod and the remediation.
  type: list
  elements: str
  returned: unless the input is refused
waits_for:
  description: The pods that C(upgradePolicy.waitForCompletion) lets finish first, as C(namespace/name).
  type: list
  elements: str
  returned: if there are any
  version_added: 0.2.0
plan:
  description: What the upgrade would do to each job and node, and when. See C(docs/upgrades.md#the-plans-file).
  type: dict
  returned: in check mode, with O(wait) and without O(only_auto)
  version_added: 0.2.0
refusals:
  description: The nodes on which an upgrade cannot start now, each mapped to the reason.
  type: dict
  returned: if there are any
  version_added: 0.2.0
cluster:
  description: The C(context) and the C(server) that the task used. The context is empty without a kubeconfig.
  type: dict
  returned: unless the input is refused
  version_added: 0.2.0
conditions:
  description: Why the task is not ready or has failed, and what is held. See C(docs/reference/reasons.md).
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

from ..module_utils._ansible.argument_specs import DRIVER_UPGRADE_ARGS
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._controllers.policy.planner import plan_stored_operands
    from ..module_utils._rollout.tasks.driver_upgrade import run_driver_upgrade

    return partial(run_driver_upgrade, plan_operands=plan_stored_operands)


def main() -> None:
    run_as_module(AnsibleModule(**DRIVER_UPGRADE_ARGS, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
