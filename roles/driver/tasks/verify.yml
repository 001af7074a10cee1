---
- name: Verify the driver and report
  vars:
    __driver_awaits_reboot: "{{ __driver_reboot is not skipped and __reboot_is_deferred | default(false) }}"
  block:
    - name: Check that the module matches its libraries and finds every GPU
      gpufleet.nvidia.wait_for_gpus:
        until: driver
      register: __driver_check
      when: __driver_plan.state != 'absent' and not __driver_awaits_reboot

    - name: Record the result
      gpufleet.nvidia._role_report:
        plan: "{{ __driver_plan }}"
        rebooted: "{{ __driver_reboot is not skipped and not __driver_awaits_reboot }}"
        reboot_required: "{{ __driver_awaits_reboot }}"
        status: "{{ __driver_reboot_reason if __driver_awaits_reboot else __driver_check.status | default('') }}"
      register: driver_result
