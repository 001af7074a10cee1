---
- name: Apply the spec
  ansible.builtin.import_tasks: apply.yml

# Included and not imported, since each skipped task costs a run with nothing to do a process.
- name: Upgrade drivers and wait
  ansible.builtin.include_tasks: finish.yml
  when: not (operands_result.ready or ansible_check_mode or operands_state == 'absent')
