---
- name: Report the host to the rollout
  gpufleet.nvidia._host_report:
    scheduler: "{{ upgrade_scheduler | default('') }}"
    drain: "{{ upgrade_drain | default('') }}"
    node_name: "{{ __upgrade_node_name }}"
    progress_path: "{{ __maintain_host.maintenance_path | default('') }}"
    inspect: "{{ not __rollout_work.only_sets_state }}"
    enrol:
      role_plan: "{{ __rollout_role_plan }}"
      consent_prefix: "{{ __rollout_consent_prefix }}"
  become: "{{ true if __rollout_needs_root else omit }}"
  # A pause must not depend on a host that is rebooting.
  ignore_unreachable: "{{ __rollout_work.only_sets_state }}"
  register: __rollout_enrolment

# Unlike group_by, this keeps the order of the inventory. Quarantined hosts come last, since the first speaks for the run.
- name: Add the hosts to those of the rollout
  ansible.builtin.add_host:
    name: "{{ item }}"
    groups: "{{ __rollout_group }}"
  loop: "{{ ansible_play_hosts | reject('in', __rollout_left_out) | list + __rollout_left_out }}"
  vars:
    __rollout_left_out: "{{ __rollout_quarantine.left_out | default([]) }}"
  changed_when: false
  when: hostvars[item].__rollout_enrolment.scheduler is defined
