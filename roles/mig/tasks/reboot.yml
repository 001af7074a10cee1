---
- name: Reboot
  ansible.builtin.import_role:
    name: gpufleet.nvidia.driver
    tasks_from: reboot
  vars:
    __driver_reboot:
      after: "{{ mig_result }}"
      consent: mig_allow_reboot

- name: Check the layout after the reboot
  gpufleet.nvidia._host_role:
    role: mig
    settings: "{{ __mig_settings }}"
  register: __mig_rebooted
  failed_when: __mig_rebooted is failed or __mig_rebooted.reboot_required

- name: Keep both outcomes
  ansible.builtin.set_fact:
    mig_result: "{{ __mig_rebooted | combine({'changed': true, 'summary': mig_result.summary + ['did reboot'] + __mig_rebooted.summary}) }}"
