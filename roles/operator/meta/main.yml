---
galaxy_info:
  author: gpufleet.nvidia maintainers
  description: Keeps a cluster's GPU operands converged until it is stopped
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
