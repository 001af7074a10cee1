---
# Ansible has no while loop, so this file includes itself until a round ends the play. Each level has more rounds than the
# last, which keeps the nesting shallow in a long run.
# Nested includes have absolute paths, because Ansible would prefer a file of the same name in the current directory.
- name: Run the next rounds
  ansible.builtin.include_tasks: "{{ playbook_dir }}/tasks/rollout/round.yml"
  loop: "{{ range([(__rollout.rounds | default(0)) + 4, 500] | min) | list }}"
  loop_control:
    loop_var: __rollout_round

- name: Go on
  ansible.builtin.include_tasks: "{{ playbook_dir }}/tasks/rollout/rounds.yml"
