---
- name: Validate the variables
  gpufleet.nvidia._check_role_variables:
    prefixes: [container_toolkit]

- name: Check the host, and plan the packages and the runtimes' settings
  gpufleet.nvidia.container_toolkit_plan_info:
    state: "{{ __container_toolkit_settings.state }}"
    version: "{{ __container_toolkit_settings.version }}"
    runtimes: "{{ __container_toolkit_settings.runtimes }}"
    set_as_default: "{{ __container_toolkit_settings.set_as_default }}"
    repository: "{{ __container_toolkit_settings.repository }}"
    allow_disruption: "{{ __container_toolkit_settings.allow_disruption }}"
    checksums: "{{ __container_toolkit_checksums }}"
  register: __container_toolkit_plan
