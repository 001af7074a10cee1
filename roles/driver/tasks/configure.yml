---
- name: Start the driver, and restore what is possible after a failure
  vars:
    __role_recovers: true
  block:
    - name: Load the kernel modules
      gpufleet.nvidia.driver_modules:
        state: loaded
        version: "{{ __driver_plan.version }}"
        allow_reboot: "{{ __driver_settings.allow_reboot }}"
        allow_disruption: "{{ __driver_plan.has_consent }}"
      register: __driver_modules
      when: __driver_plan.load

    - name: Keep persistence mode on
      ansible.builtin.include_tasks: persistenced.yml
      when: __driver_plan.persistenced and not __driver_modules.reboot_required | default(false)

    - name: Start the stopped services again
      gpufleet.nvidia.gpu_services:
        state: restored
      when: not __driver_modules.reboot_required | default(false)
  rescue:
    - name: Recover from a failed start
      ansible.builtin.include_tasks: recover.yml

- name: Set up GPUDirect RDMA
  ansible.builtin.include_tasks: peermem.yml
  when: __driver_plan.peermem | length > 0 and not __driver_modules.reboot_required | default(false)
