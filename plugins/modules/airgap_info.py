#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: airgap_info
short_description: List the images and packages that a spec needs
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - For filling the mirrors of a site without the internet. It contacts no cluster, registry or repository.
  - The spec's C(imageMirror) points every image at a mirror, and the result has each image's name there.
requirements:
  - python >= 3.11
  - pydantic >= 2.14
  - PyYAML
attributes:
  check_mode:
    description: It never writes.
    support: full
  diff_mode:
    description: There is nothing to compare.
    support: none
options:
  spec:
    description: The spec of a ClusterPolicy or a GPUCluster. With no O(src) either, the defaults.
    type: dict
  src:
    description: A file as M(gpufleet.nvidia.cluster_policy) reads it. Its NVIDIADrivers count too.
    type: path
  vaulted:
    description: Set by the action plugin, to hand over what came from a vault. Do not set it yourself.
    type: dict
    version_added: 0.2.0
  strict:
    description: Refuse unknown fields. With V(false) they give a warning.
    type: bool
    default: true
  systems:
    description:
      - The GPU nodes' systems, such as V(ubuntu24.04) or V(rhel9). Any driver needs them.
      - A kernel may follow, as in V(ubuntu24.04/6.8.0-45-generic). A precompiled driver needs that.
    type: list
    elements: str
    default: []
  architecture:
    description: That of the hosts. It chooses NVIDIA's repository.
    type: str
    choices: [x86_64, aarch64]
    default: x86_64
  driver_version:
    description: A branch or a version, as for the role C(driver). With it, the packages for hosts are listed too.
    type: raw
  driver_kernel_modules:
    description: As for that role. V(auto) means those for Turing and later GPUs.
    type: str
    choices: [auto, open, proprietary]
    default: auto
  driver_source:
    description: As for that role.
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
  description: Each image. Without C(imageMirror), C(mirror) is the same as C(source).
  type: list
  elements: dict
  returned: success
  sample:
    - source: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
      mirror: mirror.example.com/gpu/nvidia/k8s-device-plugin:v0.20.0
      operands: [device-plugin, gfd]
packages:
  description:
    - Each package that is asked for. What it depends on is not listed.
    - The first of its C(names) that the repository has is taken. V(KERNEL) in a name stands for the node's kernel.
  type: list
  elements: dict
  returned: success
  sample:
    - {system: rhel9, needed_by: hosts, repository: "https://...", names: [nvidia-driver-cuda], version: "580",
       optional: false}
conditions:
  description:
    - Why the task failed, as data.
    - Each has a C(subject), a C(reason) for programs, a C(message) and a C(remediation) for people, C(retryable) for
      whether waiting can help, and the C(nodes), C(pod) and C(container) that it is about, where there are any.
  type: list
  elements: dict
  returned: failure
  version_added: 0.2.0
summary:
  description: Both lists, for people. The wording may change.
  type: list
  elements: str
  returned: success
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.argument_specs import AIRGAP_INFO
from ..module_utils._ansible.entry import run_as_module
from ..module_utils._engine.task import Task


def load_task() -> Task:
    from ..module_utils._airgap.tasks import run_airgap_info

    return run_airgap_info


def main() -> None:
    run_as_module(AnsibleModule(**AIRGAP_INFO, supports_check_mode=True), load_task)


if __name__ == "__main__":
    main()
