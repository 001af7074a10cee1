---
galaxy_info:
  author: gpufleet.nvidia maintainers
  description: Reconciles a cluster's GPU operands continuously
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
