# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _refused_preview
short_description: Private to the playbooks
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Returns the failure of a preview that has C(refusals). This filter may change in any release.
options:
  _input: {description: The result of the preview., type: dict, required: true}
"""

EXAMPLES = r"""
- name: Run a playbook that can preview an upgrade
  ansible.builtin.import_playbook: gpufleet.nvidia.upgrade
"""

RETURN = r"""
_value:
  description: A failed result.
  type: dict
"""

from ..plugin_utils._outcome import refused_preview


class FilterModule:
    def filters(self) -> dict[str, object]:
        return {"_refused_preview": refused_preview}
