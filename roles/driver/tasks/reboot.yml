---
- name: Reboot
  ansible.builtin.import_tasks: ../../common/tasks/reboot.yml
  vars:
    __common_settings: "{{ __driver_settings }}"
    __common_reason: "{{ __driver_reboot_reason }}"
    __common_reboot_variable: driver_allow_reboot

- name: Start the driver after the reboot
  ansible.builtin.include_tasks: configure.yml
  when: __driver_plan.state != 'absent' and not __reboot_is_deferred | default(false)
