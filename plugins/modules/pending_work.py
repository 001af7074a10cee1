#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: pending_work
short_description: Record work that a killed run would leave undone
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Ansible forgets a notified handler when a run is killed. So the roles set a marker before they change a file, and
    clear it after the restart. Their preflights take a marker as a reason to restart.
  - Markers are files in C(/run/gpufleet), so a reboot clears them. Only C(initramfs) is in C(/var/lib/gpufleet). The
    module needs root.
attributes:
  check_mode:
    description: No marker is changed.
    support: full
options:
  names:
    description: The markers.
    type: list
    elements: str
    required: true
  state:
    description: Whether the work is still to be done.
    type: str
    choices: [present, absent]
    default: present
"""

EXAMPLES = r"""
- name: Have the role fabric_manager restart Fabric Manager at its next run
  gpufleet.nvidia.pending_work:
    names: [fabric-manager]
"""

RETURN = r"""
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.roles.service_tasks import run_pending_work
from ..module_utils._host.tasks import run_on_host

OPTIONS = {
    "names": {"type": "list", "elements": "str", "required": True},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
}


def main() -> None:
    run_on_host(AnsibleModule(OPTIONS, supports_check_mode=True), run_pending_work)


if __name__ == "__main__":
    main()
