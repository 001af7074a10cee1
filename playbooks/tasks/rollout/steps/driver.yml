---
# The rollout orders the reboot as a step of its own, and then this step again. So a slow reboot holds up no other host.
- name: Install the driver
  ansible.builtin.include_role:
    name: gpufleet.nvidia.driver
  vars:
    __driver_version_override: "{{ __rollout_order.version }}"
    __reboot_is_deferred: true

- name: Start the NVLink fabric, and verify that CUDA works
  ansible.builtin.include_role:
    name: gpufleet.nvidia.{{ __rollout_role }}
  loop: "{{ [] if driver_result.reboot_required else ['fabric_manager', 'sentinel'] }}"
  loop_control:
    loop_var: __rollout_role

- name: Report
  ansible.builtin.import_tasks: ../succeeded.yml
  vars:
    __rollout_needs_reboot: "{{ driver_result.reboot_required }}"
