---
- name: Apply the spec
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/apply.yml"

# Ansible forks a worker even for a skipped task, so ending early keeps a run with nothing to do cheap.
- name: End the role if nothing changed, the cluster is ready and no upgrade is held
  ansible.builtin.meta: end_role
  when: operands_result is failed or not (operands_result.conditions or operands_result.changed)

- name: Upgrade drivers and wait
  ansible.builtin.include_tasks: upgrade_and_wait.yml
