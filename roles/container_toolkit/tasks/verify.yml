---
- name: Check the runtimes, the CDI spec and the links in /dev/char
  gpufleet.nvidia.container_toolkit_plan_info:
    runtimes: "{{ __container_toolkit_settings.runtimes }}"
    set_as_default: "{{ __container_toolkit_settings.set_as_default }}"
    checksums: "{{ __container_toolkit_checksums }}"
  register: __container_toolkit_check
  when:
    - __container_toolkit_plan.pending and __container_toolkit_plan.state != 'absent'
    - not __container_toolkit_plan.check_mode

- name: Record the result
  ansible.builtin.set_fact:
    container_toolkit_result: >-
      {{ __container_toolkit_plan | gpufleet.nvidia._role_result(status=__container_toolkit_check.status | default('')) }}

- name: Print the summary
  ansible.builtin.debug:
    msg: "{{ container_toolkit_result.summary }}"
  changed_when: container_toolkit_result.pending
