---
- name: Wait for a host that a killed run may have left rebooting
  ansible.builtin.wait_for_connection:
    timeout: 30
  check_mode: false
  when: not __rollout_work.only_sets_state
