---
# Ansible has no while loop, so this file includes itself until a round ends the play. Each level has more rounds than the
# last, which keeps the nesting shallow in a long run.
- name: Run the next rounds
  ansible.builtin.include_tasks: "{{ __playbook_tasks }}/rollout/round.yml"
  loop: "{{ range([(__rollout.rounds | default(0)) + 4, 500] | min) | list }}"
  loop_control:
    loop_var: __rollout_round

- name: Go on
  ansible.builtin.include_tasks: "{{ __playbook_tasks }}/rollout/rounds.yml"
