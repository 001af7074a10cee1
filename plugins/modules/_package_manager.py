#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: _package_manager
short_description: Private to the roles and playbooks
version_added: 0.2.0
author: gpufleet.nvidia maintainers
description:
  - Runs Ansible's module for a package manager, counts the hosts, and keeps only the end of a failure's output.
  - Passwords in the addresses of repositories are left out of that output.
  - This module exists only as an action plugin, and may change in any release.
attributes:
  check_mode:
    description: A preview never runs this.
    support: none
options:
  module: {description: The module's full name., type: str, required: true}
  options: {description: The module's options., type: dict, required: true}
  success_codes: {description: The exit codes that mean success., type: list, elements: int, default: []}
"""

EXAMPLES = r"""
- name: Run a role
  ansible.builtin.import_role:
    name: gpufleet.nvidia.driver
"""

RETURN = r"""
"""
