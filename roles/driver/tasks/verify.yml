---
- name: Verify the driver and report
  vars:
    __driver_awaits_reboot: "{{ __driver_reboot is not skipped and __reboot_is_deferred | default(false) }}"
  block:
    - name: Check that the module matches its libraries and finds every GPU
      gpufleet.nvidia.wait_for_gpus:
        until: driver
      register: __driver_check
      when: __driver_plan.pending and __driver_plan.state != 'absent' and not (__driver_plan.check_mode or __driver_awaits_reboot)

    - name: Record the result
      ansible.builtin.set_fact:
        driver_result: >-
          {{ __driver_plan | gpufleet.nvidia._role_result(
               rebooted=__driver_reboot is not skipped and not __driver_awaits_reboot,
               reboot_required=__driver_awaits_reboot,
               status=__driver_reboot_reason if __driver_awaits_reboot else __driver_check.status | default('')) }}

    - name: Print the summary
      ansible.builtin.debug:
        msg: "{{ driver_result.summary }}"
      changed_when: driver_result.pending
