#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_driver
short_description: Give a pool of nodes its own driver
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Installs the NVIDIADriver CRD, stores one pool and runs a driver DaemonSet for each OS or kernel in the pool.
  - Pools get nodes only under a GPUCluster, or a ClusterPolicy with C(driver.useNvidiaDriverCRD=true).
  - It never evicts a pod and never restarts a driver. A node that runs another driver, or is in another pool, is
    listed in RV(impact.upgrades) and waits for M(gpufleet.nvidia.driver_upgrade).
  - A selector that overlaps another pool's is refused. The other stored pools are reconciled too, but only
    this pool decides whether the task is ready or fails.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster
  - gpufleet.nvidia.cluster.connection
  - gpufleet.nvidia.cluster.waiting
  - gpufleet.nvidia.cluster.unready
  - gpufleet.nvidia.cluster.resource
options:
  name:
    description:
      - The NVIDIADriver's name. The default is the name in O(src).
      - With O(state=reconciled) and no name, every stored pool is reconciled.
    type: str
  namespace:
    description: The namespace in which the drivers run. It must be that of the ClusterPolicy or GPUCluster.
    type: str
  spec:
    description:
      - The NVIDIADriver's spec, with camelCase keys. It replaces the stored spec.
      - Image fields that are left out keep their stored values. A new pool takes them from the ClusterPolicy.
      - C(driverType) and C(usePrecompiled) cannot be changed.
      - Without this option and O(src), the stored spec is used.
    type: dict
  src:
    description:
      - A file on the controller that holds NVIDIADrivers, or chart values with C(driver.nvidiaDriverCRD.enabled).
      - If the file holds several, O(name) selects one. The file may be vaulted, and is never templated.
    type: path
  state:
    description:
      - V(present) stores the spec and reconciles it.
      - V(absent) removes the pool. This is refused while GPU pods run on its nodes, unless other pools select those
        nodes. In that case the pool is removed once they have been upgraded.
      - V(reconciled) reconciles the stored resources, and finishes a deletion.
      - V(released) stops managing the pool, whose nodes then stay unchanged until its spec is stored again.
    type: str
    choices: [present, absent, reconciled, released]
    default: present
  force:
    description:
      - Remove the driver even while GPU pods run, which ends their jobs.
      - Let a takeover proceed even if it leads to a driver upgrade.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Let NVIDIADrivers manage the driver
  gpufleet.nvidia.cluster_policy:
    spec:
      driver:
        useNvidiaDriverCRD: true

- name: Keep the inference nodes on the long-term branch
  gpufleet.nvidia.nvidia_driver:
    name: inference
    spec:
      version: "580.105.08"
      nodeSelector:
        example.com/work: inference

- name: Give every other node the newest driver, two at a time
  gpufleet.nvidia.nvidia_driver:
    name: default
    spec:
      default: true
      version: "595.91.07"
      upgradePolicy:
        maxParallelUpgrades: 2
"""

RETURN = r"""
ready:
  description: Whether every node of the pool runs its driver. With O(state=absent), whether the pool is gone.
  type: bool
  returned: unless the input is refused
reasons:
  description: The reasons why RV(ready) is false, each with the object or node, the cause and the next step.
  type: list
  elements: str
  returned: unless the input is refused
changes:
  description: Each object that was written, or would be in check mode. The entries have the same format as in
    M(gpufleet.nvidia.cluster_policy).
  type: list
  elements: dict
  returned: unless the input is refused
impact:
  description: The driver upgrades that the changes require.
  type: dict
  returned: unless the input is refused
  contains:
    restarts:
      description: This is always empty, because the module restarts no driver.
      type: dict
    upgrades:
      description: The nodes in the pool, or entering or leaving it, whose driver is outdated.
      type: list
      elements: str
    evictions:
      description: The pods that must be evicted to upgrade those nodes, as C(namespace/name).
      type: list
      elements: str
blockers:
  description: What would block the upgrades in RV(impact.upgrades), each with the node, the pod and the remediation.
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
  returned: in check mode, if O(rollout) is given and the spec changes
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
  description: Why the task is not ready or has failed, as data. See C(docs/reference/reasons.md).
  type: list
  elements: dict
  returned: always
  version_added: 0.2.0
summary:
  description: The changes and their impact, in a few lines for people. The wording may change.
  type: list
  elements: str
  returned: unless the input is refused
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.argument_specs import RESOURCE_ARGS
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._controllers.policy.tasks import run_nvidia_driver

    return run_nvidia_driver


def main() -> None:
    run_as_module(AnsibleModule(**RESOURCE_ARGS, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
