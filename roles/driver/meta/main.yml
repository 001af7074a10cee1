---
galaxy_info:
  author: gpufleet.nvidia maintainers
  description: Installs, changes or removes NVIDIA's driver, and locks its related packages at the same version
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
