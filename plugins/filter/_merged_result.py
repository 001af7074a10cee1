# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _merged_result
short_description: Private to the playbooks
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Combines the results of a playbook's tasks into one. This filter may change in any release.
positional: is_preview
options:
  _input: {description: The tasks' results., type: list, elements: dict, required: true}
  is_preview: {description: Whether the tasks ran in check mode., type: bool, required: true}
"""

EXAMPLES = r"""
- name: Run a playbook that prints one summary
  ansible.builtin.import_playbook: gpufleet.nvidia.cluster
"""

RETURN = r"""
_value:
  description: The result, in the form of that of M(gpufleet.nvidia.cluster_policy).
  type: dict
"""

from ..plugin_utils._outcome import merged_result


class FilterModule:
    def filters(self) -> dict[str, object]:
        return {"_merged_result": merged_result}
