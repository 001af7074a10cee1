---
# Debian's real packages and a real DKMS build. It takes too long for `make test`.
platforms:
  - {name: real, system: debian, machine: pcie, layers: [debian-driver], keeps_debians_packages: true}
scenario:
  test_sequence: [create, verify, destroy]
