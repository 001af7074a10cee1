---
- name: Report a quarantined host to the rollout, without contacting it
  gpufleet.nvidia._host_report:
    enrol: {role_plan: {}}
  register: __rollout_enrolment

- name: Add the quarantined hosts to those of the rollout, if no other host is left to do that
  ansible.builtin.add_host:
    name: "{{ item }}"
    groups: "{{ __rollout_group }}"
  loop: "{{ __rollout_quarantine.left_out if __rollout_quarantine.is_every_host_left_out else [] }}"
  changed_when: false

- name: Spare a quarantined host the preflight checks, which it may well fail
  ansible.builtin.meta: end_host
