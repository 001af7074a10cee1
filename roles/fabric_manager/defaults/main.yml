---
fabric_manager_config: {}
fabric_manager_imex: auto
fabric_manager_imex_nodes: []
fabric_manager_timeout: 600
fabric_manager_allow_disruption: "{{ hosts_allow_disruption | default(false, true) }}"
