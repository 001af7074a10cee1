#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: replay
short_description: Run cluster modules again whenever the cluster changes
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - The loop of the role C(gpufleet.nvidia.operator). It runs the listed modules in turn, watches all that they have
    read, and runs them again when any of it changes. It prints a line for each change and each new problem.
  - A failed pass is reported in the resource's status and in Events, and tried again. It does not end the task.
  - Only the instance that holds a Lease writes. Others stand by.
  - It ends after O(duration), on SIGTERM or SIGINT, or when C(ansible-playbook) has gone, and then frees the Lease.
  - It runs on the controller, with the local connection, and needs the Python package C(prometheus-client) too.
  - In check mode it previews one pass and returns. It then takes no Lease and opens no port.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster
  - gpufleet.nvidia.cluster.connection
options:
  modules:
    description:
      - Each entry is the name of a module with its options, as in a task.
      - These are M(gpufleet.nvidia.cluster_policy), M(gpufleet.nvidia.gpu_cluster),
        M(gpufleet.nvidia.compute_domain), M(gpufleet.nvidia.nvidia_driver), M(gpufleet.nvidia.driver_upgrade),
        M(gpufleet.nvidia.gpu_node) and M(gpufleet.nvidia.service_account).
      - None may wait, and all use the connection of this task. C(module_defaults) do not reach them.
    type: list
    elements: dict
    required: true
  duration:
    description: Seconds after which it ends. V(0) is no limit.
    type: int
    default: 0
  listen_address:
    description: The IP address for C(/healthz) and C(/metrics). V(::) stands for all of the machine's.
    type: str
    default: 127.0.0.1
  listen_port:
    description: Their port. A busy one gives a warning, and V(0) serves nothing.
    type: int
    default: 8080
  lease_name:
    description: Loops with the same Lease take turns. Give one with other modules another name.
    type: str
    default: gpufleet-operator
  lease_namespace:
    description: Where the Lease is. The default exists in every cluster, so all instances find each other.
    type: str
    default: kube-system
  lease_duration:
    description:
      - Seconds without a renewal after which a standby takes over, from 3 to 3600.
      - The leader renews ten times as often, and stops writing after two thirds of it.
    type: int
    default: 30
"""

EXAMPLES = r"""
- name: Keep the stored resources reconciled for a few seconds
  gpufleet.nvidia.replay:
    duration: 3
    listen_port: 0
    modules:
      - gpufleet.nvidia.cluster_policy: {state: reconciled}
      - gpufleet.nvidia.nvidia_driver: {state: reconciled}
      - gpufleet.nvidia.driver_upgrade: {only_auto: true, wait: false}
"""

RETURN = r"""
ready:
  description: Whether the last pass found all ready. It is V(false) for an instance that ended as a standby.
  type: bool
  returned: unless the input is refused
reasons:
  description: Why not.
  type: list
  elements: str
  returned: unless the input is refused
passes:
  description: How many passes it finished.
  type: int
  returned: unless the input is refused
last_pass:
  description: The result of each module in the last pass, with its name as C(module).
  type: list
  elements: dict
  returned: unless the input is refused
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

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.argument_specs import REPLAY
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._manager.tasks import run_replay

    return run_replay


def main() -> None:
    run_as_module(AnsibleModule(**REPLAY, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
