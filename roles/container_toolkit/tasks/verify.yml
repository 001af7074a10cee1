---
- name: Check the runtimes, the CDI spec and the links in /dev/char
  gpufleet.nvidia.container_toolkit_plan_info:
    runtimes: "{{ __container_toolkit_settings.runtimes }}"
    set_as_default: "{{ __container_toolkit_settings.set_as_default }}"
    checksums: "{{ __container_toolkit_checksums }}"
  register: __container_toolkit_check

- name: Record the result
  gpufleet.nvidia._role_report:
    plan: "{{ __container_toolkit_plan }}"
    status: "{{ __container_toolkit_check.status }}"
  register: container_toolkit_result
