# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _role_settings
short_description: Private to the roles
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Returns a host role's variables without their prefix, validated, with their types, and with defaults for empty ones.
  - This lookup may change in any release.
options:
  _terms: {description: The prefix of the variables., type: list, elements: str, required: true}
  given: {description: The values to use instead of the variables., type: dict}
"""

EXAMPLES = r"""
- name: Print the driver's version
  ansible.builtin.debug:
    msg: "{{ lookup('gpufleet.nvidia._role_settings', 'driver').version }}"
"""

RETURN = r"""
_value:
  description: The settings.
  type: list
  elements: dict
"""

from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

from ..module_utils._common.data import Json
from ..module_utils._common.errors import FleetError
from ..module_utils._host.base import HostError
from ..plugin_utils._role_variables import collect, parse


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Json | None = None, **options: Any) -> list[Json]:
        def variable(name: str) -> object:
            return self._templar.template((variables or {}).get(name))  # type: ignore[union-attr]

        try:
            return [parse(prefix, options.get("given") or collect(prefix, variable)) for prefix in terms]
        except (HostError, FleetError) as error:
            raise AnsibleError(str(error)) from None
