---
# The rollout waits for a host that takes longer, and lets the others go on meanwhile.
- name: Reboot
  ansible.builtin.reboot:
    reboot_timeout: 10
  become: true
  register: __rollout_reboot
  failed_when: not __rollout_reboot.rebooted | default(false)

- name: Report
  ansible.builtin.import_tasks: ../succeeded.yml
