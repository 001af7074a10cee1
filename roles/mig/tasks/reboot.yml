---
- name: Reboot
  ansible.builtin.import_role:
    name: gpufleet.nvidia.driver
    tasks_from: reboot
  vars:
    __driver_reboot:
      result: "{{ mig_result }}"
      consent_variable: mig_allow_reboot

- name: Check the layout after the reboot
  gpufleet.nvidia._host_role:
    role: mig
    settings: "{{ __mig_settings }}"
  register: __mig_after_reboot
  failed_when: __mig_after_reboot is failed or __mig_after_reboot.reboot_required

- name: Merge the results from before and after the reboot
  ansible.builtin.set_fact:
    mig_result: "{{ __mig_after_reboot | combine({'changed': true, 'summary': mig_result.summary + ['did reboot'] + __mig_after_reboot.summary}) }}"
