---
__mig_settings:
  config: "{{ mig_config }}"
  state: "{{ __hosts_state_override | default(mig_state) }}"
  allow_reboot: "{{ mig_allow_reboot }}"
  allow_disruption: "{{ mig_allow_disruption }}"
