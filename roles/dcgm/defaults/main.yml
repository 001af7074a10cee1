---
dcgm_state: present
dcgm_version: ""
dcgm_repository: "{{ driver_repository | default('') }}"
dcgm_repository_key: "{{ driver_repository_key | default('') }}"
dcgm_allow_disruption: "{{ hosts_allow_disruption | default(false, true) }}"
