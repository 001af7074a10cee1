---
requires_ansible: ">=2.19.0"
action_groups:
  cluster:
    - _operator
    - cluster_policy
    - driver_upgrade
    - gpu_node
    - nvidia_driver
    - replay
    - service_account
