---
__fabric_manager_settings:
  config: "{{ fabric_manager_config }}"
  imex: "{{ fabric_manager_imex }}"
  imex_nodes: "{{ fabric_manager_imex_nodes }}"
  timeout: "{{ fabric_manager_timeout }}"
  allow_disruption: "{{ fabric_manager_allow_disruption }}"
