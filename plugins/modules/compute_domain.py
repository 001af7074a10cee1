#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: compute_domain
short_description: Manage a ComputeDomain and the ServiceAccount of its daemons
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Creates or deletes the ComputeDomain in which the pods of a multi-node NVLink job share GPU memory.
  - Each run also ensures that the daemons' ServiceAccount and RBAC exist for exactly as long as a daemon can need them.
  - The module works with M(gpufleet.nvidia.gpu_cluster) and with NVIDIA's DRA chart. It adopts the chart's
    ServiceAccount, which C(helm uninstall) then leaves in place. Run it again after each new revision of the release.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster
  - gpufleet.nvidia.cluster.connection
  - gpufleet.nvidia.cluster.waiting
options:
  name:
    description:
      - The domain's name.
      - With O(state=reconciled) and no name, all domains are reconciled, and their readiness is not checked.
    type: str
  namespace:
    description: The namespace of the domain and of its jobs. It is required with O(name).
    type: str
  spec:
    description:
      - The domain's spec, which cannot change once it is stored.
      - C(channel.resourceClaimTemplate.name) names the template that the jobs' pods claim, and is required.
      - C(channel.allocationMode) is V(Single), the default, or V(All).
      - C(numNodes) is how many nodes must have joined for the domain to be ready, by default V(0). A node joins only
        when a pod of the job is scheduled on it, so with a higher number, start the job before you wait.
    type: dict
  state:
    description:
      - V(present) creates the domain.
      - V(absent) deletes the domain, unless pods hold its claims. If the ComputeDomain controller is gone, it also
        removes the objects that the controller created.
      - V(reconciled) stores nothing new, and finishes a deletion that C(kubectl) began.
    type: str
    choices: [present, absent, reconciled]
    default: present
  force:
    description: Delete the domain even while pods hold its claims, which ends their jobs.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Create a domain for a training job
  gpufleet.nvidia.compute_domain:
    name: training
    namespace: team-a
    spec:
      channel:
        resourceClaimTemplate:
          name: training-channel
    wait: true

- name: Protect the daemons' ServiceAccount from an uninstall of the DRA driver's Helm release
  gpufleet.nvidia.compute_domain:
    state: reconciled

- name: Remove the domain
  gpufleet.nvidia.compute_domain:
    name: training
    namespace: team-a
    state: absent
    wait: true
"""

RETURN = r"""
ready:
  description: Whether the domain's template exists and its nodes are ready. With O(state=absent), whether it is gone.
  type: bool
  returned: unless the input is refused
reasons:
  description: The reasons why RV(ready) is false, each with the node or object, the cause and the next step.
  type: list
  elements: str
  returned: unless the input is refused
nodes:
  description: The nodes that have joined the named domain, according to its status and the daemons' pods.
  type: list
  elements: dict
  returned: unless the input is refused
  sample: [{name: gpu-0, ready: true, clique: 0f1e2d3c.1, index: 0, address: 10.0.0.7}]
changes:
  description: Each object that was written, or would be in check mode.
  type: list
  elements: dict
  returned: unless the input is refused
impact:
  description: This holds no entries. It exists so that the result matches that of M(gpufleet.nvidia.cluster_policy).
  type: dict
  returned: unless the input is refused
blockers:
  description: This is always empty. It exists so that the result matches that of M(gpufleet.nvidia.cluster_policy).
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
  description: The changes, in a few lines for people. The wording may change.
  type: list
  elements: str
  returned: unless the input is refused
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.argument_specs import COMPUTE_DOMAIN_ARGS
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._controllers.dra.tasks import run_compute_domain

    return run_compute_domain


def main() -> None:
    run_as_module(AnsibleModule(**COMPUTE_DOMAIN_ARGS, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
