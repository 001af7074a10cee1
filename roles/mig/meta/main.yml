---
galaxy_info:
  author: gpufleet.nvidia maintainers
  description: Applies a MIG layout and keeps it across reboots
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
