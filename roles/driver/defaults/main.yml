---
driver_state: present
driver_version: ""
driver_kernel_modules: auto
driver_source: auto
driver_build: auto
driver_repository: ""
driver_repository_key: ""
driver_epel_repository: https://dl.fedoraproject.org/pub/epel
driver_module_options: ""
driver_persistence_mode: true
driver_peermem: ""
driver_allow_disruption: "{{ hosts_allow_disruption | default(false, true) }}"
driver_allow_reboot: "{{ hosts_allow_reboot | default(false, true) }}"
