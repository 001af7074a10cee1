---
# This scenario covers other kinds of hardware, vendors' images, and the failures that a host can have.
platforms:
  - {name: h100, system: ubuntu, image: kernel, secure_boot: true}
  - {name: a100, system: rocky, machine: hgx-a100, image: runfile}
  - {name: b200, system: ubuntu, machine: hgx-b200}
  - {name: gb200, system: debian, machine: gb200}
  - {name: pcie, system: debian, machine: pcie, runtime: true, layers: [docker], oldest_python: true}
scenario:
  test_sequence: [create, verify, destroy]
