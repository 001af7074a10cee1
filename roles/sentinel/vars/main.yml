---
__sentinel_settings:
  state: "{{ sentinel_state }}"
  wait: "{{ sentinel_wait }}"
  timeout: "{{ sentinel_timeout }}"
  allow_disruption: "{{ sentinel_allow_disruption }}"
