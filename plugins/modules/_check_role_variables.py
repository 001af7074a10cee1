#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: _check_role_variables
short_description: Private to the roles and playbooks
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Refuses an invalid variable of a host role, without contacting the host.
  - This module exists only as an action plugin, and may change in any release.
attributes:
  check_mode:
    description: The module changes nothing.
    support: full
options:
  prefixes:
    description: The prefixes of the variables, such as V(driver).
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Run a role that checks its variables
  ansible.builtin.import_role:
    name: gpufleet.nvidia.driver
"""

RETURN = r"""
"""
