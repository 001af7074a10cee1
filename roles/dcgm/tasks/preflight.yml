---
- name: Validate the variables
  gpufleet.nvidia._check_role_variables:
    prefixes: [dcgm]

- name: Check the host and choose DCGM's packages
  gpufleet.nvidia.dcgm_plan_info:
    state: "{{ __dcgm_settings.state }}"
    version: "{{ __dcgm_settings.version }}"
    repository: "{{ __dcgm_settings.repository }}"
    repository_key: "{{ __dcgm_settings.repository_key }}"
    allow_disruption: "{{ __dcgm_settings.allow_disruption }}"
    checksums:
      /etc/systemd/system/nvidia-dcgm.service.d/gpufleet.conf: "{{ lookup('template', 'after-driver.conf.j2') | checksum }}"
  register: __dcgm_plan
