#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_cluster
short_description: Store the GPUCluster and run the DRA stack
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Installs the GPUCluster CRD, stores the resource, labels the GPU nodes and reconciles NVIDIA's DRA driver, the
    validator, DCGM and its exporter. Drivers come from the stored NVIDIADrivers, or from the hosts.
  - It needs a cluster with Dynamic Resource Allocation, and refuses to run beside a ClusterPolicy.
  - The ServiceAccount of the ComputeDomains' daemons outlives the GPUCluster for as long as a daemon can need it.
  - It never evicts a pod. If a run is interrupted, the next run finishes its work.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster
  - gpufleet.nvidia.cluster.connection
  - gpufleet.nvidia.cluster.waiting
  - gpufleet.nvidia.cluster.unready
  - gpufleet.nvidia.cluster.resource
options:
  name:
    description: The GPUCluster's name, which can only be V(gpu-cluster).
    type: str
  namespace:
    description:
      - The operands' namespace. The default is the first that is set of the stored namespace, the one in O(src), the
        namespace of the operator's Deployment, and V(gpu-operator).
      - To change the namespace, uninstall and install again. Running jobs and daemons are not disturbed.
    type: str
  spec:
    description:
      - The GPUCluster's spec, with camelCase keys, merged over the chart's defaults. It replaces the stored spec.
      - Without this option and O(src), the stored spec is used, or the defaults if none is stored.
    type: dict
  src:
    description:
      - A YAML or JSON file on the controller that holds a GPUCluster, or chart values with C(gpuCluster.deployCR).
      - The module reads the file and stores its NVIDIADrivers as M(gpufleet.nvidia.cluster_policy) does.
    type: path
  additional_namespaces:
    description:
      - Further namespaces in which the ComputeDomain controller looks for daemons. Namespaces that already hold daemons
        are found without this option.
      - It is stored as C(draDriver.computeDomains.additionalNamespaces), and replaces what the spec says there.
    type: list
    elements: str
  state:
    description:
      - V(present) stores the spec and reconciles it.
      - V(absent) removes everything that no job or daemon needs, and lists the rest in RV(left). A later run removes
        the rest once it is unused.
      - V(reconciled) reconciles the stored resources, and finishes a deletion that C(kubectl) began.
      - V(released) stops managing the resources, and leaves everything running for the GPU Operator to resume.
    type: str
    choices: [present, absent, reconciled, released]
    default: present
  force:
    description:
      - In an uninstall, stop waiting for pods that have outlived their grace period on a dead node. The drivers that
        jobs use are still kept.
      - Let an edit remove the driver while GPU pods run, which ends their jobs.
      - Let a takeover proceed even if it leads to a driver upgrade, and a release even if the GPU Operator will remove
        a node's driver.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Allocate GPUs through claims, on hosts that have their own driver
  gpufleet.nvidia.gpu_cluster:
    spec:
      dcgm:
        enabled: true
    wait: true

- name: Uninstall, while the jobs in ComputeDomains keep running
  gpufleet.nvidia.gpu_cluster:
    state: absent
    wait: true
"""

RETURN = r"""
ready:
  description: Whether every GPU node has its operands. With O(state=absent), whether all unused objects are gone.
  type: bool
  returned: unless the input is refused
reasons:
  description: The reasons why RV(ready) is false, each with the object or node, the cause and the next step.
  type: list
  elements: str
  returned: unless the input is refused
  sample: ["driver: 2/3, waiting for gpu-1: ImagePullBackOff. Check the image and its pull secrets."]
changes:
  description: Each object that was written, or would be in check mode. Writes to the resource's status are omitted.
  type: list
  elements: dict
  returned: unless the input is refused
  sample: [{action: update, kind: DaemonSet, namespace: gpu-operator, name: nvidia-dcgm-exporter, why: image changed}]
impact:
  description: The disruption that the changes cause.
  type: dict
  returned: unless the input is refused
  contains:
    restarts:
      description: How many pods restart, by the name of their DaemonSet or Deployment.
      type: dict
      sample: {nvidia-dcgm-exporter: 3}
    upgrades:
      description: The nodes whose driver is outdated. This module leaves their drivers running.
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
left:
  description: The objects that a removal keeps, each with the reason. CRDs and namespaces are always kept, and are
    not listed.
  type: list
  elements: dict
  returned: unless the input is refused
  sample: [{kind: ClusterRole, namespace: "", name: compute-domain-daemon, why: daemons in gpu-operator need it.}]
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

from ..module_utils._ansible.argument_specs import GPU_CLUSTER_ARGS
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._controllers.policy.tasks import run_gpu_cluster

    return run_gpu_cluster


def main() -> None:
    run_as_module(AnsibleModule(**GPU_CLUSTER_ARGS, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
