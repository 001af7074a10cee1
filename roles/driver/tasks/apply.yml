---
- name: Install the sentinel, which reports NotReady while the driver changes
  gpufleet.nvidia._host_role:
    role: sentinel
    settings: &sentinel
      state: "{{ 'absent' if driver_state == 'absent' else 'present' }}"
      wait: false
      allow_disruption: "{{ driver_allow_disruption }}"
  when:
    - driver_result.disrupts and not driver_result.needs_consent
    - "'absent' not in [driver_state, sentinel_state | default('')]"

- name: Install or remove the driver
  gpufleet.nvidia._host_role: &driver
    role: driver
    settings: "{{ __driver_settings | combine({'version': driver_result.version}) }}"
  register: driver_result

- name: Remove the sentinel, which would block a driver container
  gpufleet.nvidia._host_role:
    role: sentinel
    settings: *sentinel
  when: driver_state == 'absent'

- name: Reboot to unload the old kernel module
  when: driver_result.reboot_required
  block:
    - name: Reboot
      ansible.builtin.import_tasks: reboot.yml
      vars:
        __driver_reboot:
          result: "{{ driver_result }}"
          consent_variable: driver_allow_reboot

    - name: Check the driver after the reboot
      gpufleet.nvidia._host_role: *driver
      register: __driver_after_reboot
      failed_when: __driver_after_reboot is failed or __driver_after_reboot.reboot_required

    - name: Merge the results from before and after the reboot
      ansible.builtin.set_fact:
        driver_result: "{{ driver_result | combine({'reboot_required': false, 'summary': __driver_summary}) }}"
      vars:
        __driver_summary: "{{ driver_result.summary + ['did reboot'] + __driver_after_reboot.summary }}"
