---
# This scenario has two nodes with real kubelets. One has its driver on the host, and the other in a pod.
platforms:
  - {name: on-host, system: debian, runtime: true, layers: [ansible]}
  - {name: in-pod, system: debian, machine: pcie, runtime: true}
scenario:
  test_sequence: [create, verify, destroy]
