---
# This scenario has two hosts in a real Slurm cluster. The first is its controller too.
platforms:
  - {name: slurm-a, system: debian, machine: pcie, layers: [slurm]}
  - {name: slurm-b, system: debian, machine: pcie, layers: [slurm], oldest_python: true}
scenario:
  test_sequence: [create, verify, destroy]
