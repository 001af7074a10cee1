---
# This scenario installs Debian's real packages, with a real DKMS build. It is too slow to run by default.
platforms:
  - {name: real, system: debian, machine: pcie, layers: [debian-driver], real_packages: true}
scenario:
  test_sequence: [create, verify, destroy]
