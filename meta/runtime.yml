---
requires_ansible: ">=2.19.0"
action_groups:
  cluster:
    - cluster_policy
    - service_account
