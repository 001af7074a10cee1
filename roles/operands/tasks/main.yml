---
- name: Apply the spec
  ansible.builtin.import_tasks: apply.yml

# Any other task would cost a run with nothing to do a process, even if it is skipped.
- name: End here if nothing changed and all is ready
  ansible.builtin.meta: end_role
  when: operands_result is failed or (operands_result.ready and not operands_result.changed)

- name: Go on
  ansible.builtin.include_tasks: finish.yml
