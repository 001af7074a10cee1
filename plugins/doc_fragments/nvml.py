# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation that the modules which use NVML share."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
requirements:
  - python >= 3.9 on the host
  - nvidia-ml-py >= 13.620 on the controller, which sends it along
options:
  timeout:
    description: Seconds that one NVML call may take. Starting NVML is slow while no other process holds the GPUs open.
    type: int
    default: 60
  nvml_binding:
    description: The path of nvidia-ml-py's C(pynvml.py) on the host. If left out, the controller's is sent.
    type: path
"""
