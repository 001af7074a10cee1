#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: driver_plan_info
short_description: Choose a matched set of driver packages, and plan its installation
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Chooses the newest driver for which the kernel modules, the libraries and what the hardware needs, such as Fabric
    Manager, are all available at one version. An installed driver that matches is kept, and no repository is
    contacted then.
  - The transaction is simulated on a copy of the package manager's settings, so the host is not changed.
  - This is the preflight of the role C(driver). It fails on whatever would block the role, except a missing consent.
extends_documentation_fragment:
  - gpufleet.nvidia.host_plan
options:
  state:
    description: The same as O(gpufleet.nvidia.driver#role:main:driver_state).
    type: str
    choices: [present, latest, unmanaged, absent]
    default: present
  version:
    description: The same as O(gpufleet.nvidia.driver#role:main:driver_version).
    type: raw
  kernel_modules:
    description: The same as O(gpufleet.nvidia.driver#role:main:driver_kernel_modules).
    type: str
    choices: [auto, open, proprietary]
    default: auto
  source:
    description: The same as O(gpufleet.nvidia.driver#role:main:driver_source).
    type: str
    choices: [auto, nvidia, distribution]
    default: auto
  build:
    description: The same as O(gpufleet.nvidia.driver#role:main:driver_build).
    type: str
    choices: [auto, dkms, precompiled]
    default: auto
  repository:
    description: The same as O(gpufleet.nvidia.driver#role:main:driver_repository).
    type: str
  repository_key:
    description: The same as O(gpufleet.nvidia.driver#role:main:driver_repository_key).
    type: str
  epel_repository:
    description: The same as O(gpufleet.nvidia.driver#role:main:driver_epel_repository).
    type: str
  module_options:
    description: The same as O(gpufleet.nvidia.driver#role:main:driver_module_options).
    type: dict
  persistence_mode:
    description: The same as O(gpufleet.nvidia.driver#role:main:driver_persistence_mode).
    type: bool
    default: true
  peermem:
    description: The same as O(gpufleet.nvidia.driver#role:main:driver_peermem).
    type: bool
  fail_if_blocked:
    description: Whether to fail if the GPUs cannot run the driver. If not, only RV(advice) says so.
    type: bool
    default: true
  allow_reboot:
    description: The same as O(gpufleet.nvidia.driver#role:main:driver_allow_reboot).
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Find the packages of branch 580
  gpufleet.nvidia.driver_plan_info:
    version: "580"
  register: plan
"""

RETURN = r"""
pending:
  description: Whether the role has work to do.
  type: bool
  returned: success
steps:
  description: That work, with the processes that each step would disrupt.
  type: list
  elements: str
  returned: success
consent_refusals:
  description: A message for each step that needs a consent which was not given.
  type: list
  elements: str
  returned: success
advice:
  description: Advice on the version, each with C(reason), C(message), C(remediation) and C(blocks).
  type: list
  elements: dict
  returned: success
version:
  description: The chosen driver's version.
  type: str
  returned: on a host with a GPU
  sample: 580.105.08
previous:
  description: The installed driver's version, or an empty string.
  type: str
  returned: on a host with a GPU
package_manager:
  description: V(apt), V(dnf) or V(zypper).
  type: str
  returned: on a host with a GPU
packages:
  description: The versions to C(install), by name, and the names to C(remove). It is empty if no package changes.
  type: dict
  returned: on a host with a GPU
"""

from ..module_utils._host.roles import driver, variables
from ..module_utils._host.roles.preflight import run_preflight

OPTIONS = {
    "state": {"type": "str", "choices": ["present", "latest", "unmanaged", "absent"], "default": "present"},
    "version": {"type": "raw"},
    "kernel_modules": {"type": "str", "choices": ["auto", "open", "proprietary"], "default": "auto"},
    "source": {"type": "str", "choices": ["auto", "nvidia", "distribution"], "default": "auto"},
    "build": {"type": "str", "choices": ["auto", "dkms", "precompiled"], "default": "auto"},
    "repository": {"type": "str"},
    "repository_key": {"type": "str", "no_log": False},
    "epel_repository": {"type": "str"},
    "module_options": {"type": "dict"},
    "persistence_mode": {"type": "bool", "default": True},
    "peermem": {"type": "bool"},
    "allow_reboot": {"type": "bool", "default": False},
    "fail_if_blocked": {"type": "bool", "default": True},
}


def main() -> None:
    run_preflight(OPTIONS, "driver", variables.Driver, driver.plan)


if __name__ == "__main__":
    main()
