---
galaxy_info:
  author: gpufleet.nvidia maintainers
  description: Installs, updates or removes the GPU Operator's operands
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
