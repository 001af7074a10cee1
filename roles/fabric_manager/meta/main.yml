---
galaxy_info:
  author: gpufleet.nvidia maintainers
  description: Runs Fabric Manager and IMEX where the hardware needs them, and waits for the NVLink fabric
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
