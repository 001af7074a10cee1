---
__sentinel_settings:
  state: "{{ __hosts_state_override | default(sentinel_state) }}"
  wait: "{{ sentinel_wait }}"
  timeout: "{{ sentinel_timeout }}"
  allow_disruption: "{{ sentinel_allow_disruption }}"
