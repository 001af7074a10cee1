---
- name: Apply the MIG layout
  ansible.builtin.include_role:
    name: gpufleet.nvidia.mig
    apply:
      become: true
  vars:
    __mig_config_override: "{{ __maintain.work.mig_config }}"
    __reboot_is_deferred: true
    mig_allow_reboot: "{{ __maintain.work.reboot or hosts_allow_reboot | default(false, true) }}"

- name: Report
  ansible.builtin.import_tasks: ../succeeded.yml
  vars:
    __rollout_needs_reboot: "{{ mig_result.reboot_required }}"
