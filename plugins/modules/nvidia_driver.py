#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_driver
short_description: Give a pool of nodes its own driver
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Installs the NVIDIADriver CRD, stores one pool and runs a driver DaemonSet for each system or kernel in it.
  - Pools get nodes only under a GPUCluster, or a ClusterPolicy with C(driver.useNvidiaDriverCRD=true).
  - It never evicts a pod and never restarts a driver. A node that runs another driver, or is in another pool, is
    listed in RV(impact.upgrades) and waits for M(gpufleet.nvidia.driver_upgrade).
  - A selector that overlaps another pool's is refused. The other stored pools are brought up to date too, but only
    this one decides whether the task is ready or fails.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster
  - gpufleet.nvidia.cluster.connection
  - gpufleet.nvidia.cluster.waiting
  - gpufleet.nvidia.cluster.resource
options:
  name:
    description:
      - The NVIDIADriver's name. If left out, it is the one in O(src).
      - With O(state=reconciled) and no name, every stored pool is covered.
    type: str
  namespace:
    description: Where the drivers run. That is the namespace of the ClusterPolicy or GPUCluster,
      and another is refused.
    type: str
  spec:
    description:
      - The NVIDIADriver's spec, in its own camelCase. It replaces the stored spec.
      - Image fields that are left out keep their stored values. A new pool takes them from the ClusterPolicy.
      - C(driverType) and C(usePrecompiled) cannot be changed.
      - With neither this nor O(src), the stored spec is used.
    type: dict
  src:
    description:
      - A file on the controller that holds NVIDIADrivers, or chart values with C(driver.nvidiaDriverCRD.enabled).
      - Where it holds several, O(name) chooses one. It may be vaulted, and is never templated.
    type: path
  state:
    description:
      - V(present) stores the spec and reconciles it.
      - V(absent) removes the pool. While GPU pods run on it, that is refused, unless other pools take those nodes.
        Then the pool goes once they have been upgraded.
      - V(reconciled) acts on whatever is stored, and finishes a deletion.
      - V(released) lets go of the pool, whose nodes then stay as they are until its spec is stored again.
    type: str
    choices: [present, absent, reconciled, released]
    default: present
  force:
    description:
      - Remove the driver even while GPU pods run, which ends their jobs.
      - A takeover goes ahead even if it leads to a driver upgrade.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Leave the driver to pools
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
  description: Why it is not ready, each with the object or node, the cause and the next step.
  type: list
  elements: str
  returned: unless the input is refused
changes:
  description: Each object that was written, or would be, as for M(gpufleet.nvidia.cluster_policy).
  type: list
  elements: dict
  returned: unless the input is refused
impact:
  description: What the changes call for.
  type: dict
  returned: unless the input is refused
  contains:
    restarts:
      description: Always empty, because no driver is restarted here.
      type: dict
    upgrades:
      description: The nodes in the pool, or entering or leaving it, whose driver is not the wanted one.
      type: list
      elements: str
    evictions:
      description: The pods that upgrading those nodes has to evict, as C(namespace/name).
      type: list
      elements: str
blockers:
  description: What would hold up those upgrades, each with the node, the pod and the way forward.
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
  description: The changes and their impact, in a few lines for people. The wording may change.
  type: list
  elements: str
  returned: unless the input is refused
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.argument_specs import RESOURCE
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._controllers.policy.tasks import run_nvidia_driver

    return run_nvidia_driver


def main() -> None:
    run_as_module(AnsibleModule(**RESOURCE, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
