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
  - The account of the ComputeDomains' daemons outlives it for as long as a daemon can need it.
  - It never evicts a pod, and a run that is cut short is finished by the next.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster
  - gpufleet.nvidia.cluster.connection
  - gpufleet.nvidia.cluster.waiting
  - gpufleet.nvidia.cluster.resource
options:
  name:
    description: The GPUCluster's name, which can only be V(gpu-cluster).
    type: str
  namespace:
    description:
      - Where the operands run. If left out, it is the stored one, that in O(src), that of the operator's
        Deployment, or else V(gpu-operator).
      - To move, uninstall and install again. Running jobs and daemons are not disturbed.
    type: str
  spec:
    description:
      - The GPUCluster's spec, in its own camelCase, laid over the chart's defaults. It replaces the stored spec.
      - With neither this nor O(src), the stored spec is used, or the defaults if none is stored.
    type: dict
  src:
    description:
      - A YAML or JSON file on the controller that holds a GPUCluster, or chart values with C(gpuCluster.deployCR).
      - It is read, and its NVIDIADrivers are stored, as by M(gpufleet.nvidia.cluster_policy).
    type: path
  additional_namespaces:
    description:
      - Where else the controller looks for daemons. Namespaces that hold some are found without this.
      - It is stored as C(draDriver.computeDomains.additionalNamespaces), and replaces what the spec says there.
    type: list
    elements: str
  state:
    description:
      - V(present) stores the spec and reconciles it.
      - V(absent) removes all that no job or daemon needs, and lists the rest in RV(left). A later run removes that.
      - V(reconciled) acts on whatever is stored, and finishes a deletion that C(kubectl) began.
      - V(released) lets go, and leaves everything running for the GPU Operator to resume.
    type: str
    choices: [present, absent, reconciled, released]
    default: present
  force:
    description:
      - An uninstall stops waiting for pods that have outlived their grace period on a dead node. It still leaves the
        drivers that jobs use.
      - An edit may take the driver from under GPU pods, which ends their jobs.
      - A takeover goes ahead even if it leads to a driver upgrade.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Hand out GPUs by claims, on hosts that have their own driver
  gpufleet.nvidia.gpu_cluster:
    spec:
      dcgm:
        enabled: true
    wait: true

- name: Uninstall, while the jobs in ComputeDomains run on
  gpufleet.nvidia.gpu_cluster:
    state: absent
    wait: true
"""

RETURN = r"""
ready:
  description: Whether every GPU node has its operands. With O(state=absent), whether all is gone that can go.
  type: bool
  returned: unless the input is refused
reasons:
  description: Why it is not ready, each with the object or node, the cause and the next step.
  type: list
  elements: str
  returned: unless the input is refused
  sample: ["driver 2/3, waiting for gpu-1: ImagePullBackOff. Check the image and its pull secrets."]
changes:
  description: Each object that was written, or would be. The resource's own status does not count.
  type: list
  elements: dict
  returned: unless the input is refused
  sample: [{action: update, kind: DaemonSet, namespace: gpu-operator, name: nvidia-dcgm-exporter, why: image changed}]
impact:
  description: What the changes disturb.
  type: dict
  returned: unless the input is refused
  contains:
    restarts:
      description: How many pods restart, by the name of their DaemonSet or Deployment.
      type: dict
      sample: {nvidia-dcgm-exporter: 3}
    upgrades:
      description: The nodes whose driver is not the wanted one. This module leaves their drivers running.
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
left:
  description: What a removal has left, or would leave, and why. CRDs and namespaces always stay, and are not listed.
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

from ..module_utils._ansible.argument_specs import GPU_CLUSTER
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._controllers.policy.tasks import run_gpu_cluster

    return run_gpu_cluster


def main() -> None:
    run_as_module(AnsibleModule(**GPU_CLUSTER, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
