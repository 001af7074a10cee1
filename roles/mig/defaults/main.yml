---
mig_config: ""
mig_state: present
mig_allow_disruption: "{{ hosts_allow_disruption | default(false, true) }}"
mig_allow_reboot: "{{ hosts_allow_reboot | default(false, true) }}"
