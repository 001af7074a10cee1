---
# This scenario takes an HGX's driver from installation to removal, with each package manager.
platforms:
  - {name: apt, system: ubuntu22, rdma: ofed, vars: {driver_peermem: true, hosts_dcgm: true}}
  - {name: dnf, system: rocky, oldest_python: true, vars: {driver_peermem: true}}
  - {name: zypper, system: sles}
  - {name: no-gpu, system: debian, machine: none}
scenario:
  test_sequence: [create, verify bare, converge, idempotence, verify installed, destroy]
