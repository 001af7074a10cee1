---
- name: Apply the spec
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/apply.yml"

# Ansible forks a worker even for a skipped task, so ending early keeps a run with nothing to do cheap.
- name: End the role if there is nothing to do
  ansible.builtin.meta: end_role
  when: operands_result is failed or __operands_is_idle

- name: Finish the run
  ansible.builtin.include_tasks: "{{ 'upgrade_and_wait' if __operands_has_to_wait else 'report' }}.yml"
