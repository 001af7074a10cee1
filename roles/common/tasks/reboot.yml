---
- name: Refuse to reboot the machine that runs Ansible
  gpufleet.nvidia._fail_host:
    msg: "{{ __common_reason }} This host runs the playbook, so the reboot is pending: reboot it yourself, and run again."
  when: __common_plan.is_controller

- name: Refuse a reboot that is not allowed
  gpufleet.nvidia._fail_host:
    msg: >-
      {{ __common_reason }} The reboot is pending: set {{ __common_reboot_variable }}=true or reboot the host yourself,
      and run again.
  when: not __common_settings.allow_reboot

# A playbook that keeps track of reboots sets __reboot_is_deferred. It then reboots, and runs the role again.
- name: Reboot unless that is deferred
  when: not __reboot_is_deferred | default(false)
  block:
    - name: Look again for jobs that the reboot would end
      gpufleet.nvidia.gpu_holders:
        if_found: fail
        consent_variable: "{{ __common_plan.consent_variable }}"
      when: not __common_plan.has_consent

    - name: Reboot
      ansible.builtin.reboot:
        # A large GPU server takes many minutes to test its memory.
        reboot_timeout: 1800
