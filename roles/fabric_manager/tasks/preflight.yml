---
- name: Validate the variables
  gpufleet.nvidia._check_role_variables:
    prefixes: [fabric_manager]

- name: Check the host and plan the fabric's daemons
  gpufleet.nvidia.fabric_manager_plan_info:
    config: "{{ __fabric_manager_settings.config }}"
    imex: "{{ __fabric_manager_settings.imex }}"
    imex_nodes: "{{ __fabric_manager_settings.imex_nodes }}"
    allow_disruption: "{{ __fabric_manager_settings.allow_disruption }}"
    checksums:
      /etc/systemd/system/nvidia-fabricmanager.service.d/gpufleet.conf: "{{ lookup('template', 'after-driver.conf.j2') | checksum }}"
      /etc/modules-load.d/gpufleet-nvlsm.conf: "{{ lookup('template', 'nvlsm-modules.conf.j2') | checksum }}"
  register: __fabric_manager_plan
