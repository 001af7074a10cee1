---
- name: Plan the first round
  ansible.builtin.import_tasks: "{{ __playbook_tasks }}/rollout/ask.yml"

- name: Work through the hosts
  ansible.builtin.import_tasks: "{{ __playbook_tasks }}/rollout/batches.yml"
