---
# The mig role uses this too.
- name: Say that a reboot is pending
  ansible.builtin.fail:
    msg: >-
      {{ __driver_reboot.after.summary | last }}
      {% if __driver_reboot.after.is_controller %}This host runs the playbook, so the reboot is pending: reboot it yourself,
      {% else %}The reboot is pending: set {{ __driver_reboot.consent }}=true or reboot the host yourself,
      {% endif %}and run again.
  vars:
    __driver_own: "{{ lookup('ansible.builtin.vars', __driver_reboot.consent) }}"
    __driver_consent: "{{ hosts_allow_reboot | default(false, true) if __driver_own in ['', none] else __driver_own }}"
  when: __driver_reboot.after.is_controller or not __driver_consent | bool

- name: Reboot
  ansible.builtin.reboot:
    # A large GPU server takes many minutes to test its memory.
    reboot_timeout: 1800
