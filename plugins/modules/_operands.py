#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _operands
short_description: Private to the operands role
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Acts as M(gpufleet.nvidia.cluster_policy) or as M(gpufleet.nvidia.gpu_cluster), depending on its input or on the
    stored resource. Use the role instead, since this module may change in any release.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster
  - gpufleet.nvidia.cluster.connection
  - gpufleet.nvidia.cluster.waiting
  - gpufleet.nvidia.cluster.unready
  - gpufleet.nvidia.cluster.resource
options:
  name: {description: The name of the ClusterPolicy or GPUCluster., type: str}
  namespace: {description: The namespace in which the operands run., type: str}
  spec: {description: The spec of the ClusterPolicy or GPUCluster., type: dict}
  src: {description: A file on the controller that holds the resource or the chart's values., type: path}
  state:
    description: The desired state, with the same meanings as in M(gpufleet.nvidia.cluster_policy).
    type: str
    choices: [present, absent, reconciled, released]
    default: present
  force: {description: Remove the driver even while GPU pods run., type: bool, default: false}
  stored_specs:
    description: The C(stored_specs) that an earlier task returned. The task fails if one of them has been replaced.
    type: dict
  unready_baseline:
    description: The C(unready_baseline) that an earlier task returned. It has the nodes that were down before the run.
    type: dict
"""

EXAMPLES = r"""
- name: Run the GPU operands
  ansible.builtin.import_role:
    name: gpufleet.nvidia.operands
"""

RETURN = r"""
summary:
  description: The changes that were made, or that would be made in check mode.
  type: list
  elements: str
  returned: success
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.argument_specs import OPERANDS_ARGS
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._controllers.policy.tasks import run_operands

    return run_operands


def main() -> None:
    run_as_module(AnsibleModule(**OPERANDS_ARGS, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
