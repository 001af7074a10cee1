# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _agent_file
short_description: Private to the roles
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Builds a file of the code that the roles' units run, in this run's temporary directory on the controller.
  - This lookup may change in any release.
options:
  _terms: {description: V(agent.pyz) or V(pynvml.py)., type: list, elements: str, required: true}
  checksum: {description: Return the file's checksum instead of its path., type: bool, default: false}
"""

EXAMPLES = r"""
- name: Copy the agent
  ansible.builtin.copy:
    src: "{{ lookup('gpufleet.nvidia._agent_file', 'agent.pyz') }}"
    dest: /usr/local/lib/gpufleet/
    mode: "0644"
"""

RETURN = r"""
_value:
  description: The path or the checksum.
  type: list
  elements: str
"""

import tempfile
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase
from ansible.utils.hashing import checksum_s

from ..module_utils._common.data import Json
from ..module_utils._common.errors import FleetError
from ..plugin_utils._payload import agent_files


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Json | None = None, **options: Any) -> list[str]:
        try:
            files = agent_files()
        except FleetError as error:
            raise AnsibleError(str(error)) from None
        if options.get("checksum"):
            return [checksum_s(files[name]) for name in terms]
        directory = Path(tempfile.mkdtemp(dir=constants.DEFAULT_LOCAL_TMP))  # type: ignore[attr-defined]
        for name in terms:
            (directory / name).write_bytes(files[name])
        return [str(directory / name) for name in terms]
