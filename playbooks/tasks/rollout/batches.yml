---
# Ansible has no while loop, so this file includes itself until the outcome ends the play. Each level has more batches than
# the last, which keeps the nesting shallow in a long run.
- name: Run the next batches of rounds
  ansible.builtin.include_tasks: "{{ __playbook_tasks }}/rollout/batch.yml"
  loop: "{{ range([__rollout.batches + 1, 100] | min) | list }}"
  loop_control:
    loop_var: __rollout_batch

- name: Go on
  ansible.builtin.include_tasks: "{{ __playbook_tasks }}/rollout/batches.yml"
