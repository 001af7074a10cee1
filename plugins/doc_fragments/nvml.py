# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""This fragment documents the options that the modules which use NVML share."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
requirements:
  - python >= 3.9 on the host
  - nvidia-ml-py >= 13.620 on the controller, which sends it to the host
options:
  timeout:
    description: Seconds that one NVML call may take. Starting NVML is slow while no other process holds the GPUs open.
    type: int
    default: 60
  nvml_binding:
    description: The path of nvidia-ml-py's C(pynvml.py) on the host. By default, the controller sends its own copy.
    type: path
"""
