#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: service_account
short_description: Give a workload a ServiceAccount, without ever seizing somebody else's
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Applies the rules of the operands' accounts to a workload of your own.
  - An account is ours when it has this module's label and the owner's controller reference. No other is written or
    deleted, except that one with the owner's name, the label and no owner at all is adopted.
  - An owner has one account for each O(component). After a rename, the old one is deleted by the first run at which no
    pod or template in the namespace uses it.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster
  - gpufleet.nvidia.cluster.connection
  - gpufleet.nvidia.cluster.waiting
options:
  name:
    description: The account's name. If left out, it is the owner's. Required with O(create=false).
    type: raw
  namespace:
    description: The account's namespace, and the owner's if it has one.
    type: str
    required: true
  create:
    description:
      - With V(true), the account is made and owned. A name that somebody else holds is refused, unless it is the
        owner's name and the account has no owner, in which case it is used as it is.
      - With V(false), the account is yours. One of ours with that name is handed over and keeps its UID.
    type: bool
    default: true
  annotations:
    description: Set on an account of ours. Annotations that others added stay.
    type: dict
  owner:
    description: The object that the account lives and dies with. It must exist. Required with O(create=true).
    type: dict
    suboptions:
      api_version:
        description: Its API version. It may be left out for common kinds, such as Deployment, Job or ConfigMap.
        type: str
        aliases: [apiVersion]
      kind:
        description: Its kind.
        type: str
        required: true
      name:
        description: Its name.
        type: str
        required: true
  component:
    description: Tells several accounts of one owner apart. Without it, a second name counts as a rename.
    type: str
    default: workload
  state:
    description: V(absent) deletes the account if it is ours, once nothing uses it.
    type: str
    choices: [present, absent]
    default: present
"""

EXAMPLES = r"""
- name: Give the trainer an AWS role, for as long as its Deployment exists
  gpufleet.nvidia.service_account:
    name: trainer
    namespace: team-a
    owner: {api_version: apps/v1, kind: Deployment, name: trainer}
    annotations:
      eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/trainer

- name: Hand the account over, so that it outlives the Deployment
  gpufleet.nvidia.service_account:
    name: trainer
    namespace: team-a
    create: false
    owner: {api_version: apps/v1, kind: Deployment, name: trainer}
"""

RETURN = r"""
ready:
  description: Whether the account can be used. With O(state=absent), whether ours is gone.
  type: bool
  returned: unless the input is refused
reasons:
  description: Why it is not ready.
  type: list
  elements: str
  returned: unless the input is refused
changes:
  description: Each account that was written, or would be.
  type: list
  elements: dict
  returned: unless the input is refused
  sample: [{action: create, kind: ServiceAccount, namespace: team-a, name: trainer, why: part of workload}]
impact:
  description: As for M(gpufleet.nvidia.cluster_policy), and always empty, because your workload is never restarted.
  type: dict
  returned: unless the input is refused
blockers:
  description: As for M(gpufleet.nvidia.cluster_policy), and always empty.
  type: list
  elements: str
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
  description: The changes in a few lines for people. The wording may change.
  type: list
  elements: str
  returned: unless the input is refused
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.argument_specs import SERVICE_ACCOUNT
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._controllers.workloads.tasks import run_service_account

    return run_service_account


def main() -> None:
    run_as_module(AnsibleModule(**SERVICE_ACCOUNT, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
