---
galaxy_info:
  author: gpufleet.nvidia maintainers
  description: Installs the NVIDIA Container Toolkit for containerd, CRI-O, Docker, k3s and RKE2
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
