# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _outcome
short_description: Private to the playbooks
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Combines the results of a playbook's tasks for M(ansible.builtin.set_stats). This filter may change in any release.
positional: is_preview, revision
options:
  _input: {description: The tasks' results., type: list, elements: dict, required: true}
  is_preview: {description: Whether the tasks ran in check mode., type: bool, required: true}
  revision: {description: The revision of the project in AWX., type: str, required: true}
"""

EXAMPLES = r"""
- name: Run a playbook that publishes its outcome
  ansible.builtin.import_playbook: gpufleet.nvidia.cluster
"""

RETURN = r"""
_value:
  description: The outcome.
  type: dict
"""

from ..plugin_utils._outcome import outcome


class FilterModule:
    def filters(self) -> dict[str, object]:
        return {"_outcome": outcome}
