---
- name: Have the sentinel say NotReady while the driver changes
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

- name: Remove the sentinel, which would hold up a driver container
  gpufleet.nvidia._host_role:
    role: sentinel
    settings: *sentinel
  when: driver_state == 'absent'

- name: Reboot to be rid of the old module
  when: driver_result.reboot_required
  block:
    - name: Reboot
      ansible.builtin.import_tasks: reboot.yml
      vars:
        __driver_reboot:
          after: "{{ driver_result }}"
          consent: driver_allow_reboot

    - name: Check the driver after the reboot
      gpufleet.nvidia._host_role: *driver
      register: __driver_rebooted
      failed_when: __driver_rebooted is failed or __driver_rebooted.reboot_required

    - name: Keep both outcomes
      ansible.builtin.set_fact:
        driver_result: "{{ driver_result | combine({'reboot_required': false, 'summary': __driver_story}) }}"
      vars:
        __driver_story: "{{ driver_result.summary + ['did reboot'] + __driver_rebooted.summary }}"
