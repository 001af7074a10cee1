#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: replay
short_description: Run cluster modules again whenever the cluster changes
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - This module is the reconcile loop of the role C(gpufleet.nvidia.operator). It runs the listed modules in turn,
    watches every object that they read, and runs them again when one changes. It logs each change and each new problem.
  - A failed reconciliation is reported in the resource's status and in Events, and is retried with backoff. It does
    not end the task.
  - Instances use a Lease for leader election. Only the leader writes, and the others stand by.
  - The task ends after O(duration), on SIGTERM or SIGINT, or when C(ansible-playbook) exits. It releases the Lease.
  - It runs on the controller, with the local connection, and also needs the Python package C(prometheus-client).
  - In check mode it previews one reconciliation and returns, without acquiring the Lease or opening a port.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster
  - gpufleet.nvidia.cluster.connection
options:
  modules:
    description:
      - Each entry is the name of a module with its options, as in a task.
      - The supported modules are M(gpufleet.nvidia.cluster_policy), M(gpufleet.nvidia.gpu_cluster),
        M(gpufleet.nvidia.compute_domain), M(gpufleet.nvidia.nvidia_driver), M(gpufleet.nvidia.driver_upgrade),
        M(gpufleet.nvidia.gpu_node) and M(gpufleet.nvidia.service_account).
      - No module may wait, and all use the connection of this task. C(module_defaults) do not apply to them.
    type: list
    elements: dict
    required: true
  duration:
    description: How many seconds the task runs. V(0) means no limit.
    type: int
    default: 0
  listen_address:
    description: The IP address for C(/healthz) and C(/metrics). V(::) means all of the machine's addresses.
    type: str
    default: 127.0.0.1
  listen_port:
    description: The port for C(/healthz) and C(/metrics). A port in use gives a warning, and V(0) disables both.
    type: int
    default: 8080
  lease_name:
    description: The Lease for leader election. Use a different name for a loop that runs different modules.
    type: str
    default: gpufleet-operator
  lease_namespace:
    description: The Lease's namespace. The default exists in every cluster, so all instances find each other.
    type: str
    default: kube-system
  lease_duration:
    description:
      - Seconds without a renewal after which a standby takes over, from 3 to 3600.
      - The leader renews ten times in this period, and stops writing after two thirds of it without a renewal.
    type: int
    default: 30
  quarantine:
    description:
      - Cordon a node whose GPU has had a fatal fault for half a minute. Its jobs are not evicted, and only a person
        releases it. Check mode lists the nodes that have such a fault now.
    type: bool
    default: false
    version_added: 0.2.0
  quarantine_limit:
    description:
      - How many nodes of each pool O(quarantine) may hold at a time, as a count or a share. A share is rounded up.
      - Nodes that a person has quarantined do not count.
    type: raw
    default: 5%
    version_added: 0.2.0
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
  description: Whether the last reconciliation ended ready. It is V(false) for an instance that ended as a standby.
  type: bool
  returned: unless the input is refused
reasons:
  description: The reasons why RV(ready) is false.
  type: list
  elements: str
  returned: unless the input is refused
passes:
  description: How many reconciliations the task completed.
  type: int
  returned: unless the input is refused
last_pass:
  description: The result of each module in the last reconciliation, with the module's name as C(module).
  type: list
  elements: dict
  returned: unless the input is refused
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
  description: The outcome, in a few lines for people. The wording may change.
  type: list
  elements: str
  returned: unless the input is refused
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.argument_specs import REPLAY_ARGS
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._manager.tasks import run_replay

    return run_replay


def main() -> None:
    run_as_module(AnsibleModule(**REPLAY_ARGS, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
