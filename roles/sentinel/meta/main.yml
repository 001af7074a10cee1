---
galaxy_info:
  author: gpufleet.nvidia maintainers
  description: Maintains a status file that reports whether CUDA works on the host
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
