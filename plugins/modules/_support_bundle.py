#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _support_bundle
short_description: Private to the doctor playbook
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Examines the fleet as M(gpufleet.nvidia.fleet_info) does, and writes an archive for a support case.
  - This module may change in any release.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster.connection
attributes:
  check_mode:
    description: The module checks the path, and neither reads nor writes anything else.
    support: full
options:
  dest:
    description: The archive to write or replace. Its name ends in C(.tar.gz) or C(.tgz).
    type: path
    required: true
  node_selector:
    description: As for M(gpufleet.nvidia.fleet_info).
    type: raw
  hosts:
    description: As for M(gpufleet.nvidia.fleet_info).
    type: dict
  host_reports:
    description: As for M(gpufleet.nvidia.fleet_info).
    type: dict
"""

EXAMPLES = r"""
- name: Write a support bundle
  ansible.builtin.import_playbook: gpufleet.nvidia.doctor
  vars:
    doctor_bundle: support.tar.gz
"""

RETURN = r"""
dest:
  description: The archive's absolute path.
  type: str
  returned: success
summary:
  description: Where the archive is, how large it is, and how many nodes it covers.
  type: str
  returned: success
size:
  description: The archive's size in bytes.
  type: int
  returned: success, except in check mode
nodes:
  description: The unhealthy nodes that have a folder.
  type: list
  elements: str
  returned: success, except in check mode
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.argument_specs import SUPPORT_BUNDLE_ARGS
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._health.bundle.tasks import run_support_bundle

    return run_support_bundle


def main() -> None:
    run_as_module(AnsibleModule(**SUPPORT_BUNDLE_ARGS, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
