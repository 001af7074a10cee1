#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_policy
short_description: Store a ClusterPolicy and run its operands
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Installs the ClusterPolicy CRD, stores the resource, labels the GPU nodes and reconciles the operands,
    including the drivers of the stored NVIDIADrivers.
  - It never evicts a pod, and leaves restarting a driver to M(gpufleet.nvidia.driver_upgrade).
  - A change of labels or annotations restarts no pod.
  - If a run is interrupted, the next run finishes its work.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster
  - gpufleet.nvidia.cluster.connection
  - gpufleet.nvidia.cluster.waiting
  - gpufleet.nvidia.cluster.unready
  - gpufleet.nvidia.cluster.resource
options:
  name:
    description:
      - The ClusterPolicy's name. The default is the name in O(src), or else V(cluster-policy).
      - With O(state=reconciled) and no name, every stored ClusterPolicy is reconciled, and only the oldest is active.
    type: str
  namespace:
    description:
      - The operands' namespace. The default is the first that is set of the stored namespace, the one in O(src), the
        namespace of the operator's Deployment, and V(gpu-operator).
      - The namespace is created if it is missing, and is never deleted. Changing it requires an uninstall.
    type: str
  spec:
    description:
      - The ClusterPolicy's spec, with camelCase keys, merged over the chart's defaults. It replaces the stored spec.
      - Quote versions such as V("580.10"); a decimal number is refused.
      - Without this option and O(src), the stored spec is used, or the defaults if none is stored.
    type: dict
  src:
    description:
      - A YAML or JSON file on the controller that holds a ClusterPolicy or the values of the GPU Operator's chart,
        which may be inside a ConfigMap, or a release of Flux, Argo CD, Fleet, Helmfile, Kustomize or a similar tool.
      - NVIDIADrivers in it, or the chart's default one, are stored too, and deleted once the file no longer has them.
      - The module searches for the file as M(ansible.builtin.copy) does, and then in the working directory. The file
        may be vaulted, and is never templated.
    type: path
  state:
    description:
      - V(present) stores the spec and reconciles it.
      - V(absent) removes the operands, the resource, all NVIDIADrivers and our node labels. It keeps the CRDs and
        the namespace.
      - V(reconciled) reconciles the stored resources, and finishes a deletion that C(kubectl) began.
      - V(released) stops managing the resources, and leaves everything running for the GPU Operator to resume.
    type: str
    choices: [present, absent, reconciled, released]
    default: present
  force:
    description:
      - Remove the driver even while GPU pods run, which ends their jobs.
      - In an uninstall, also stop waiting for pods that have outlived their grace period on a dead node.
      - Let a takeover proceed even if it leads to a driver upgrade, and a release even if the GPU Operator will remove
        a node's driver.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Install from the chart's values and wait for working GPU nodes
  gpufleet.nvidia.cluster_policy:
    src: values.yaml
    wait: true

- name: Use the hosts' own driver and share each GPU four ways
  gpufleet.nvidia.cluster_policy:
    spec:
      driver:
        enabled: false
      devicePlugin:
        config:
          name: time-slicing
          create: true
          default: any
          data:
            any: |
              version: v1
              sharing:
                timeSlicing:
                  resources: [{name: nvidia.com/gpu, replicas: 4}]

- name: Uninstall
  gpufleet.nvidia.cluster_policy:
    state: absent
    wait: true
"""

RETURN = r"""
ready:
  description: Whether every GPU node runs all its operands. With O(state=absent), whether everything is removed.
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
    from ..module_utils._controllers.policy.tasks import run_cluster_policy

    return run_cluster_policy


def main() -> None:
    run_as_module(AnsibleModule(**RESOURCE_ARGS, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
