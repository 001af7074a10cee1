---
- name: Refuse what this mode cannot do
  ansible.builtin.fail:
    msg: >-
      {{ 'operator_state=absent needs the operator_mode to remove: systemd or deployment.' if __operator_mode == 'foreground'
         else 'operator_duration is for operator_mode=foreground. A unit or a Deployment runs until it is removed.' }}
      Nothing was changed.
  when: __operator_state == 'absent' if __operator_mode == 'foreground' else __operator_given.duration | default(0) | string != '0'

- name: Run the operator, or install it
  ansible.builtin.include_tasks: "{{ __operator_mode }}.yml"
  vars:
    __cluster_choice: "{{ __operator_given }}"

- name: Summarise
  ansible.builtin.debug:
    msg: "{{ (__operator_crds.summary if __operator_crds.changed | default(false) else []) + operator_result.summary }}"
