---
# The rollout orders the reboot as a step of its own, and then this step again. So a slow reboot holds up no other host.
- name: Install the driver
  ansible.builtin.include_role:
    name: gpufleet.nvidia.driver
  vars:
    __driver_version_override: "{{ __rollout_order.version }}"
    __reboot_is_deferred: true

# DCGM's diagnostics are built for one major version of CUDA, which the new driver may have changed.
- name: Start the NVLink fabric, keep DCGM in step, and verify that CUDA works
  ansible.builtin.include_role:
    name: gpufleet.nvidia.{{ __rollout_role }}
  vars:
    __rollout_dcgm: "{{ ['dcgm'] if hosts_dcgm | default(false, true) | bool else [] }}"
  loop: "{{ [] if driver_result.reboot_required else ['fabric_manager'] + __rollout_dcgm + ['sentinel'] }}"
  loop_control:
    loop_var: __rollout_role

- name: Report
  ansible.builtin.import_tasks: ../succeeded.yml
  vars:
    __rollout_needs_reboot: "{{ driver_result.reboot_required }}"
