---
# The mig role also imports this file. __driver_reboot holds the result that calls for the reboot, and the name of the
# variable that allows it.
- name: Fail if the host needs a reboot that is not allowed
  ansible.builtin.fail:
    msg: >-
      {{ __driver_reboot.result.summary | last }}
      {% if __driver_reboot.result.is_controller %}This host runs the playbook, so the reboot is pending: reboot it yourself,
      {% else %}The reboot is pending: set {{ __driver_reboot.consent_variable }}=true or reboot the host yourself,
      {% endif %}and run again.
  vars:
    __driver_role_consent: "{{ lookup('ansible.builtin.vars', __driver_reboot.consent_variable) }}"
    __driver_consent: "{{ hosts_allow_reboot | default(false, true) if __driver_role_consent in ['', none] else __driver_role_consent }}"
  when: __driver_reboot.result.is_controller or not __driver_consent | bool

- name: Reboot
  ansible.builtin.reboot:
    # A large GPU server takes many minutes to test its memory.
    reboot_timeout: 1800
