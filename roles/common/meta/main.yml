---
galaxy_info:
  author: gpufleet.nvidia maintainers
  description: Holds the tasks that the host roles share, and does nothing by itself
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
