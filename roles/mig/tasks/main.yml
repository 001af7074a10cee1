---
- name: Apply a MIG layout, and keep it across reboots
  gpufleet.nvidia._host_role:
    role: mig
    settings: "{{ __mig_settings }}"
  register: mig_result

- name: Reboot to apply the new MIG mode
  ansible.builtin.include_tasks: reboot.yml
  when: mig_result.reboot_required

- name: Print the summary
  ansible.builtin.debug:
    msg: "{{ mig_result.summary }}"
