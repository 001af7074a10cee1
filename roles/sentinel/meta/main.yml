---
galaxy_info:
  author: gpufleet.nvidia maintainers
  description: Keeps the file that says whether CUDA works on this host true, at every boot
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
