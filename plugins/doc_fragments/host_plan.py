# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""This fragment documents what the modules that plan a host role share."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
requirements:
  - root and python >= 3.9 on the host
  - nvidia-ml-py >= 13.620 on the controller, which sends it to the host
attributes:
  check_mode:
    description: The module changes nothing. In check mode it accepts that earlier roles have not done their work.
    support: full
options:
  checksums:
    description:
      - The path of each file that the role can write, and the SHA-1 of its content, as the filter C(checksum) gives
        it. A file that is left out counts as outdated.
    type: dict
    default: {}
  allow_disruption:
    description: Whether the role may disrupt GPU work. If not, the result has a refusal for each step that would.
    type: bool
    default: false
  nvml_binding:
    description: The path of nvidia-ml-py's C(pynvml.py) on the host. By default, the controller sends its own copy.
    type: path
notes:
  - The result has further keys for the role's own tasks, which may change in any release.
"""
