---
sentinel_state: present
sentinel_wait: true
sentinel_timeout: 600
sentinel_allow_disruption: "{{ hosts_allow_disruption | default(false, true) }}"
