---
galaxy_info:
  author: gpufleet.nvidia maintainers
  description: Installs DCGM for the driver's version of CUDA, and runs its host engine
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
