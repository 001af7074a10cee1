---
requires_ansible: ">=2.19.0,<2.23"
action_groups:
  cluster:
    - _host_rollout
    - _locate_nodes
    - _operands
    - _operator
    - _quarantine
    - _support_bundle
    - cluster_policy
    - compute_domain
    - driver_upgrade
    - fleet_info
    - gpu_cluster
    - gpu_node
    - nvidia_driver
    - replay
    - rollout_info
    - service_account
