---
- name: Refuse operator_state=absent in the foreground
  ansible.builtin.fail:
    msg: "operator_state=absent needs the operator_mode to remove: systemd or deployment. Nothing was changed."
  when: __operator_mode == 'foreground' and __operator_state == 'absent'

- name: Refuse a duration for a unit or a Deployment
  ansible.builtin.fail:
    msg: operator_duration is for operator_mode=foreground. A unit or a Deployment runs until it is removed. Nothing was changed.
  when: __operator_mode != 'foreground' and __operator_settings.duration | default(0) | string != '0'

- name: Run the operator, or install it
  ansible.builtin.include_tasks: "{{ __operator_mode }}.yml"
  vars:
    __cluster_choice: "{{ __operator_settings }}"

- name: Print the summary
  ansible.builtin.debug:
    msg: "{{ (__operator_crds.summary if __operator_crds.changed | default(false) else []) + operator_result.summary }}"
