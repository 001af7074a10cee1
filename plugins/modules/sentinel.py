#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: sentinel
short_description: Write, remove or wait for the file that says the driver's daemons are up
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - The file has the format of NVIDIA's driver container, and is replaced atomically.
  - While a driver container runs on the host, that container owns the file, and this module never writes it.
  - A file under C(/run) does not survive a reboot.
attributes:
  check_mode:
    description: With O(state=checked) the module does not wait, and warns if a real run would.
    support: full
  diff_mode:
    description: Shows the content before and after.
    support: full
options:
  path:
    description: The path of the file. Missing directories are created.
    type: path
    default: /run/nvidia/validations/.driver-daemons-status
  state:
    description:
      - V(ready) writes C(Ready), V(not_ready) writes C(NotReady) and V(absent) removes the file.
      - V(checked) passes if the file is absent or says C(Ready). Otherwise it waits, and then fails with the content.
    type: str
    choices: [ready, not_ready, absent, checked]
    default: checked
  timeout:
    description: Seconds for which O(state=checked) waits.
    type: int
    default: 300
"""

EXAMPLES = r"""
- name: Wait until Fabric Manager is up
  gpufleet.nvidia.sentinel:
    state: checked
    timeout: 600
"""

RETURN = r"""
content:
  description: The file's content without its trailing newline, or null if there is no file.
  type: str
  returned: success
  sample: Ready
ready:
  description: Whether the file is absent or says C(Ready).
  type: bool
  returned: success
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.sentinel import PATH
from ..module_utils._host.tasks import run_on_host, run_sentinel

OPTIONS = {
    "path": {"type": "path", "default": str(PATH)},
    "state": {"type": "str", "default": "checked", "choices": ["ready", "not_ready", "absent", "checked"]},
    "timeout": {"type": "int", "default": 300},
}


def main() -> None:
    run_on_host(AnsibleModule(OPTIONS, supports_check_mode=True), run_sentinel)


if __name__ == "__main__":
    main()
