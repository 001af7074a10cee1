#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: airgap_info
short_description: List the images and packages that a spec needs
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Lists what to mirror for an air-gapped site. The module contacts no cluster, registry or repository.
  - The spec's C(imageMirror) points every image at a mirror, and the result has each image's name on that mirror.
requirements:
  - python >= 3.11
  - pydantic >= 2.14
  - PyYAML
attributes:
  check_mode:
    description: The module changes nothing.
    support: full
  diff_mode:
    description: The module changes nothing, so it has no diff.
    support: none
options:
  spec:
    description: The spec of a ClusterPolicy or a GPUCluster. Without this option and O(src), the defaults are used.
    type: dict
  src:
    description: A file in a format that M(gpufleet.nvidia.cluster_policy) reads. Its NVIDIADrivers are included.
    type: path
  vaulted:
    description: The action plugin passes values from a vault in this option. Do not set it yourself.
    type: dict
    version_added: 0.2.0
  strict:
    description: Refuse unknown fields. With V(false) they give a warning.
    type: bool
    default: true
  systems:
    description:
      - The GPU nodes' operating systems, such as V(ubuntu24.04) or V(rhel9). They are required to list any driver.
      - A kernel may follow, as in V(ubuntu24.04/6.8.0-45-generic). A precompiled driver requires the kernel.
    type: list
    elements: str
    default: []
  architecture:
    description: The hosts' CPU architecture, which selects NVIDIA's repository.
    type: str
    choices: [x86_64, aarch64]
    default: x86_64
  driver_version:
    description: A driver branch or version, as for the C(driver) role. If it is set, host packages are listed too.
    type: raw
  driver_kernel_modules:
    description: The kernel module type, as for the C(driver) role. V(auto) means the modules for Turing and later.
    type: str
    choices: [auto, open, proprietary]
    default: auto
  driver_source:
    description: Where the driver's packages come from, as for the C(driver) role.
    type: str
    choices: [auto, nvidia, distribution]
    default: auto
"""

EXAMPLES = r"""
- name: List what the site needs
  gpufleet.nvidia.airgap_info:
    spec:
      imageMirror: mirror.example.com/gpu
    systems: [ubuntu24.04/6.8.0-45-generic]
  register: needed

- name: Show the list
  ansible.builtin.debug:
    msg: "{{ needed.summary }}"
"""

RETURN = r"""
images:
  description: The images that the spec needs. Without C(imageMirror), C(mirror) is the same as C(source).
  type: list
  elements: dict
  returned: success
  sample:
    - source: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
      mirror: mirror.example.com/gpu/nvidia/k8s-device-plugin:v0.20.0
      operands: [device-plugin, gfd]
packages:
  description:
    - The packages that are installed by name. Their dependencies are not listed.
    - The first of a package's C(names) that is available is used. V(KERNEL) in a name stands for the node's kernel.
  type: list
  elements: dict
  returned: success
  sample:
    - {system: rhel9, needed_by: hosts, repository: "https://...", names: [nvidia-driver-cuda], version: "580",
       optional: false}
conditions:
  description: Why the task failed, as data. See C(docs/reference/reasons.md).
  type: list
  elements: dict
  returned: failure
  version_added: 0.2.0
summary:
  description: The images and packages as text for people. The wording may change.
  type: list
  elements: str
  returned: success
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.argument_specs import AIRGAP_INFO_ARGS
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._airgap.tasks import run_airgap_info

    return run_airgap_info


def main() -> None:
    run_as_module(AnsibleModule(**AIRGAP_INFO_ARGS, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
