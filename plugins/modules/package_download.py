#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: package_download
short_description: Download packages that a lock holds back, without lifting the lock
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Refreshes the repositories and fills the package manager's cache, so that a driver is down only while its packages
    are unpacked. A broken repository does not stop the others.
  - It works on a copy of the manager's settings, which lacks the locks of O(unlocked) and ignores NVIDIA's module
    streams. The module needs root.
attributes:
  check_mode:
    description: Nothing is downloaded.
    support: full
options:
  install:
    description: The version of each package to install, by name, with its revision.
    type: dict
    default: {}
  remove:
    description: The packages that the transaction removes.
    type: list
    elements: str
    default: []
  prefer:
    description: The version, with its revision, that apt should prefer for NVIDIA's packages among the dependencies.
    type: str
  unlocked:
    description: The packages whose locks do not count.
    type: list
    elements: str
    default: []
"""

EXAMPLES = r"""
- name: Download a locked package at another version
  gpufleet.nvidia.package_download:
    install: {nvidia-fabricmanager: 580.105.08-1}
    unlocked: [nvidia-fabricmanager]
"""

RETURN = r"""
settings:
  description: The directory with that copy's C(dnf.conf) or C(zypp.conf). Install with it, and then remove it. apt
    needs none.
  type: str
  returned: success
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.roles.package_tasks import run_package_download
from ..module_utils._host.tasks import run_on_host

OPTIONS = {
    "install": {"type": "dict", "default": {}},
    "remove": {"type": "list", "elements": "str", "default": []},
    "prefer": {"type": "str"},
    "unlocked": {"type": "list", "elements": "str", "default": []},
}


def main() -> None:
    run_on_host(AnsibleModule(OPTIONS, supports_check_mode=True), run_package_download)


if __name__ == "__main__":
    main()
