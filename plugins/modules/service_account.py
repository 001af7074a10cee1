#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: service_account
short_description: Give a workload a ServiceAccount, without taking over somebody else's
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Manages a ServiceAccount for a workload of your own, by the same rules as the operands' ServiceAccounts.
  - A ServiceAccount is managed when it has this module's label and the owner's controller reference. The module writes
    or deletes no other, except that it adopts one that has the owner's name, the label and no owner reference.
  - An owner has one ServiceAccount for each O(component). After a rename, the old one is deleted by the first run in
    which no pod or pod template in the namespace uses it.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster
  - gpufleet.nvidia.cluster.connection
  - gpufleet.nvidia.cluster.waiting
options:
  name:
    description: The ServiceAccount's name. The default is the owner's name. It is required with O(create=false).
    type: raw
  namespace:
    description: The ServiceAccount's namespace, which is also the owner's if the owner is namespaced.
    type: str
    required: true
  create:
    description:
      - With V(true), the module creates and manages the ServiceAccount. It refuses a name that somebody else uses. The
        exception is a ServiceAccount with the owner's name and no owner reference, which is used unchanged.
      - With V(false), you manage the ServiceAccount. A managed one with that name is handed over and keeps its UID.
    type: bool
    default: true
  annotations:
    description: Annotations to set on a managed ServiceAccount. Annotations that others added are kept.
    type: dict
  owner:
    description: The object that owns the ServiceAccount, which Kubernetes deletes along with it. The owner must exist,
      and is required with O(create=true).
    type: dict
    suboptions:
      api_version:
        description: The owner's API version. It is optional for common kinds, such as Deployment, Job or ConfigMap.
        type: str
        aliases: [apiVersion]
      kind:
        description: The owner's kind.
        type: str
        required: true
      name:
        description: The owner's name.
        type: str
        required: true
  component:
    description: A name that distinguishes the ServiceAccounts of one owner. Without it, a second name counts as
      a rename.
    type: str
    default: workload
  state:
    description: V(absent) deletes the ServiceAccount if it is managed, once nothing uses it.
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

- name: Hand the ServiceAccount over, so that it outlives the Deployment
  gpufleet.nvidia.service_account:
    name: trainer
    namespace: team-a
    create: false
    owner: {api_version: apps/v1, kind: Deployment, name: trainer}
"""

RETURN = r"""
ready:
  description: Whether the ServiceAccount can be used. With O(state=absent), whether the managed one is gone.
  type: bool
  returned: unless the input is refused
reasons:
  description: The reasons why RV(ready) is false.
  type: list
  elements: str
  returned: unless the input is refused
changes:
  description: Each ServiceAccount that was written, or would be in check mode.
  type: list
  elements: dict
  returned: unless the input is refused
  sample: [{action: create, kind: ServiceAccount, namespace: team-a, name: trainer, why: part of workload}]
impact:
  description: This holds no entries, because the module never restarts your workload.
  type: dict
  returned: unless the input is refused
blockers:
  description: This is always empty. It exists so that the result matches that of M(gpufleet.nvidia.cluster_policy).
  type: list
  elements: str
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
  description: The changes in a few lines for people. The wording may change.
  type: list
  elements: str
  returned: unless the input is refused
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.argument_specs import SERVICE_ACCOUNT_ARGS
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._controllers.workloads.tasks import run_service_account

    return run_service_account


def main() -> None:
    run_as_module(AnsibleModule(**SERVICE_ACCOUNT_ARGS, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
