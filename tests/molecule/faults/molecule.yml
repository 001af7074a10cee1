---
# This scenario covers other kinds of hardware, and the failures that a host can have.
platforms:
  - {name: h100, system: debian}
  - {name: a100, system: debian, machine: hgx-a100}
  - {name: b200, system: debian, machine: hgx-b200}
  - {name: gb200, system: debian, machine: gb200}
  - {name: pcie, system: debian, machine: pcie, runtime: true, layers: [docker], oldest_python: true}
scenario:
  test_sequence: [create, verify, destroy]
