#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: fleet_info
short_description: Report what each GPU node runs, and why it is not serving GPUs
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Checks each link in the chain from a node's discovery to its allocatable GPUs, and reports the first broken link
    with the next step.
  - It only reads, and needs only permission to get and list. An unhealthy fleet does not fail the task.
  - It also works on a cluster that NVIDIA's GPU Operator runs.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster.connection
attributes:
  check_mode:
    description: The module changes nothing.
    support: full
  diff_mode:
    description: The module changes nothing, so it has no diff.
    support: none
options:
  node_selector:
    description: Report only the nodes that match. Give a selector as for C(kubectl -l), or a mapping of labels.
    type: raw
  hosts:
    description:
      - The C(nvidia) facts from M(gpufleet.nvidia.gpu_facts) for any of the hosts, keyed by the name or an address of
        the host's node. If a key matches no node, the host is matched by its own host name.
      - These facts add version skew, the fabric's state and lost GPUs. A host whose value is null gets a warning.
      - If there is no kubeconfig, the report is about these hosts alone.
    type: dict
  host_reports:
    description: The doctor playbook gives each host's scheduler and its state in Slurm here. The format may change.
    type: dict
    version_added: 0.2.0
"""

EXAMPLES = r"""
- name: Gather the state of the fleet
  gpufleet.nvidia.fleet_info:
  register: fleet

- name: Fail unless every node is serving GPUs
  ansible.builtin.assert:
    that: fleet.nodes | rejectattr('serving') == []
    fail_msg: "{{ fleet.summary }}"
"""

RETURN = r"""
healthy:
  description: Whether every node is healthy.
  type: bool
  returned: success
time:
  description: When the cluster was read, in UTC.
  type: str
  returned: success
states:
  description: How many nodes are in each state.
  type: dict
  returned: success
  sample: {broken: 1, degraded: 0, unknown: 0, starting: 0, upgrading: 2, "off": 0, healthy: 61}
versions:
  description: How many healthy nodes run each driver version.
  type: dict
  returned: success
  sample: {580.105.08: 40, 595.91.07: 21}
causes:
  description:
    - The unhealthy nodes, grouped by their cause, with the most urgent first.
    - Each has C(nodes), and the C(state), C(link), C(reason), C(cause), C(next_step) and C(pod) of the first node.
  type: list
  elements: dict
  returned: success
advice:
  description:
    - Advice on the versions that run, as C(docs/drivers.md) describes it. It does not change a node's state.
    - Each has the fields of a condition, and C(blocks) if those nodes cannot run the driver of their pool.
  type: list
  elements: dict
  returned: success
  version_added: 0.2.0
notes:
  description: The task's warnings, for example about hosts whose facts are missing.
  type: list
  elements: str
  returned: success
cluster:
  description: The C(context) and the C(server) that the task used. The context is empty without a kubeconfig.
  type: dict
  returned: unless the input is refused
  version_added: 0.2.0
conditions:
  description: One entry for each of RV(causes), or why the task failed. See C(docs/reference/reasons.md).
  type: list
  elements: dict
  returned: always
  version_added: 0.2.0
summary:
  description: A table for people. The wording may change.
  type: list
  elements: str
  returned: success
nodes:
  description: The GPU nodes and hosts, and the workers that NFD has not labelled. An unknown string value is empty.
  type: list
  elements: dict
  returned: success
  contains:
    name: {description: The node's name., type: str}
    state:
      description: Only V(healthy) and V(degraded) nodes accept jobs. V(unknown) nodes may have no GPU.
      type: str
      choices: [broken, degraded, unknown, starting, upgrading, "off", healthy]
    serving: {description: Whether the node accepts GPU jobs., type: bool}
    link:
      description: The first broken link.
      type: str
      choices: ["", node, gpu, discovery, labels, taints, image, driver, sentinel, toolkit, mig, validator, allocatable,
                upgrade, slurm, host, operands]
    reason: {description: The reason of the node's condition., type: str, version_added: 0.2.0}
    cause: {description: What is wrong with the node. The wording may change., type: str}
    next_step: {description: How to fix the cause., type: str}
    pod: {description: The namespace and name of the pod that the cause is about., type: str}
    container: {description: The container of that pod that the cause is about., type: str, version_added: 0.2.0}
    address: {description: The node's internal address or else its external address., type: str}
    product: {description: The model of the node's GPUs., type: str}
    gpus: {description: How many GPUs or GPU shares the node advertises to Kubernetes., type: int}
    allocatable: {description: How many of the advertised GPUs can be allocated to pods., type: int}
    driver: {description: The driver's version., type: str}
    pool: {description: The node's NVIDIADriver or V(ClusterPolicy). It is empty for a driver on the host., type: str}
    clique: {description: The node's NVLink clique., type: str}
    upgrade_state: {description: The value of the label C(nvidia.com/gpu-driver-upgrade-state)., type: str}
    needs_upgrade: {description: Whether the node's driver pod is outdated., type: bool}
    os: {description: The node's operating system as it appears in a driver image's tag., type: str}
    kernel: {description: The node's kernel version., type: str}
    ready: {description: Whether the node's kubelet is ready., type: bool}
    cordoned: {description: Whether the node is cordoned., type: bool}
    host:
      description: A summary of the host's own facts, or null if O(hosts) has none for this node. Its C(xids) are
        null if the kernel's log could not be read.
      type: dict
      sample: {driver: 580.105.08, gpus: 8, working_gpus: 8, fabric: completed, problems: [], xids: []}
    slurm:
      description: The C(state) and the C(reason) that Slurm has for the node, or null.
      type: dict
      version_added: 0.2.0
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.argument_specs import FLEET_INFO_ARGS
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._health.tasks import run_fleet_info

    return run_fleet_info


def main() -> None:
    run_as_module(AnsibleModule(**FLEET_INFO_ARGS, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
