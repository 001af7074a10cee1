---
- name: Apply a MIG layout, and keep it across reboots
  gpufleet.nvidia._host_role:
    role: mig
    settings: "{{ __mig_settings }}"
  register: mig_result

- name: Reboot for the new mode
  ansible.builtin.include_tasks: reboot.yml
  when: mig_result.reboot_required

- name: Summarise
  ansible.builtin.debug:
    msg: "{{ mig_result.summary }}"
