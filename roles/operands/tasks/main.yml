---
- name: Apply the spec
  ansible.builtin.import_tasks: apply.yml

# Ansible forks a worker even for a skipped task, so ending early keeps a run with nothing to do cheap.
- name: End the role if nothing changed and the cluster is ready
  ansible.builtin.meta: end_role
  when: operands_result is failed or (operands_result.ready and not operands_result.changed)

- name: Upgrade drivers and wait
  ansible.builtin.include_tasks: upgrade_and_wait.yml
