#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: fleet_info
short_description: Say for each GPU node what it runs, and why it is not serving
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Follows each node from its discovery to its allocatable GPUs, and names the first broken link with the next step.
  - It only reads, and needs only the right to get and list. An unhealthy fleet does not fail the task.
  - It also works on a cluster that NVIDIA's GPU Operator runs.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster.connection
attributes:
  check_mode:
    description: It never writes.
    support: full
  diff_mode:
    description: There is nothing to compare.
    support: none
options:
  node_selector:
    description: Only these nodes, as a selector for C(kubectl -l) or as a mapping of labels.
    type: raw
  hosts:
    description:
      - The fact C(nvidia) of M(gpufleet.nvidia.gpu_facts) for any of the hosts, each under the name or an address
        of its node. Under another key, a host is matched by its own name.
      - This adds version skew, the fabric's state and lost GPUs. A host with null is named in a warning.
    type: dict
"""

EXAMPLES = r"""
- name: Look at the fleet
  gpufleet.nvidia.fleet_info:
  register: fleet

- name: Stop unless every node serves
  ansible.builtin.assert:
    that: fleet.nodes | rejectattr('serving') == []
    fail_msg: "{{ fleet.summary }}"
"""

RETURN = r"""
healthy:
  description: Whether every node is.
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
  description: How many healthy nodes have each driver.
  type: dict
  returned: success
  sample: {580.105.08: 40, 595.91.07: 21}
causes:
  description:
    - The unhealthy nodes, grouped by their cause, with the most urgent first.
    - Each has C(nodes), and the C(state), C(link), C(reason), C(cause), C(next_step) and C(pod) of the first of them.
  type: list
  elements: dict
  returned: success
notes:
  description: Its warnings, such as of hosts that were not read.
  type: list
  elements: str
  returned: success
cluster:
  description: The C(context) and the C(server) that the task used. The context is empty without a kubeconfig.
  type: dict
  returned: unless the input is refused
  version_added: 0.2.0
conditions:
  description:
    - One condition for each of RV(causes), with the link as its subject. If the task fails, why it did.
    - Each has a C(subject), a C(reason) for programs, a C(message) and a C(remediation) for people, C(retryable) for
      whether waiting can help, and the C(nodes), C(pod) and C(container) that it is about, where there are any.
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
  description: The GPU nodes, and the workers that NFD has not labelled. A text that is not known is empty.
  type: list
  elements: dict
  returned: success
  contains:
    name: {description: The node's name., type: str}
    state:
      description: Only V(healthy) and V(degraded) nodes take jobs. V(unknown) ones may have no GPU.
      type: str
      choices: [broken, degraded, unknown, starting, upgrading, "off", healthy]
    serving: {description: Whether it takes GPU jobs., type: bool}
    link:
      description: The first broken link.
      type: str
      choices: ["", node, discovery, labels, taints, image, driver, sentinel, toolkit, validator, allocatable,
                upgrade, host, operands]
    reason: {description: The reason of its condition., type: str, version_added: 0.2.0}
    cause: {description: What is wrong. The wording may change., type: str}
    next_step: {description: What to do about it., type: str}
    pod: {description: The namespace and name of the pod that it is about., type: str}
    address: {description: Its internal address or else its external one., type: str}
    product: {description: The model of its GPUs., type: str}
    gpus: {description: How many GPUs or shares of one it has told Kubernetes of., type: int}
    allocatable: {description: How many of those can be given to pods., type: int}
    driver: {description: The driver's version., type: str}
    pool: {description: Its NVIDIADriver or V(ClusterPolicy). Empty for a driver on the host., type: str}
    clique: {description: Its NVLink clique., type: str}
    upgrade_state: {description: As in the label C(nvidia.com/gpu-driver-upgrade-state)., type: str}
    needs_upgrade: {description: Whether its driver pod is not the wanted one., type: bool}
    os: {description: Its system as a driver image's tag has it., type: str}
    kernel: {description: Its kernel., type: str}
    ready: {description: Whether its kubelet is., type: bool}
    cordoned: {description: Whether it is., type: bool}
    host:
      description: The host's view, or null if O(hosts) has none.
      type: dict
      sample: {driver: 580.105.08, gpus: 8, working_gpus: 8, fabric: completed, problems: []}
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.argument_specs import FLEET_INFO
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._health.tasks import run_fleet_info

    return run_fleet_info


def main() -> None:
    run_as_module(AnsibleModule(**FLEET_INFO, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
