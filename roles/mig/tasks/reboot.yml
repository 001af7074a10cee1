---
- name: Reboot
  ansible.builtin.import_tasks: ../../common/tasks/reboot.yml
  vars:
    __common_settings: "{{ __mig_settings }}"
    __common_reason: The GPUs take their new MIG mode only after a reboot.
    __common_reboot_variable: mig_allow_reboot

- name: Wait until the unit has restored the layout
  ansible.builtin.command:  # noqa: command-instead-of-module
    # Ansible's module does not wait for a unit that is starting already.
    argv: [systemctl, start, gpufleet-mig.service]
  changed_when: false
  when: not __reboot_is_deferred | default(false)
