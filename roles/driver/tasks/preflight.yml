---
- name: Check the host and plan the driver changes
  gpufleet.nvidia._host_role:
    role: driver
    settings: "{{ __driver_settings }}"
  check_mode: true
  diff: "{{ ansible_diff_mode and ansible_check_mode }}"
  changed_when: ansible_check_mode and driver_result.pending | default(false)
  register: driver_result
