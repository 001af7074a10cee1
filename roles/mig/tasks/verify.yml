---
- name: Verify the layout and report
  vars:
    __mig_needed_reboot: "{{ __mig_layout.reboot_required | default(false) }}"
    __mig_awaits_reboot: "{{ __mig_needed_reboot and __reboot_is_deferred | default(false) }}"
  block:
    - name: Read the layout again
      gpufleet.nvidia.mig_plan_info:
        config: "{{ __mig_plan.stored.config }}"
      register: __mig_check
      when: __mig_layout is not skipped and not __mig_awaits_reboot

    - name: Fail if a GPU has lost its layout
      gpufleet.nvidia._fail_host:
        msg: GPU {{ __mig_check.gpus | join(', ') }} has lost its layout again. Check for a MIG manager on this host.
      when: __mig_check.gpus | default([]) | length > 0

    - name: Record the result
      gpufleet.nvidia._role_report:
        plan: "{{ __mig_plan }}"
        rebooted: "{{ __mig_needed_reboot and not __mig_awaits_reboot }}"
        reboot_required: "{{ __mig_awaits_reboot }}"
        status: "{{ 'The new MIG mode needs a reboot.' if __mig_awaits_reboot else __mig_check.status | default('') }}"
      register: mig_result
