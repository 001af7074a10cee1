---
- name: Apply the spec
  ansible.builtin.import_tasks: apply.yml

# Included and not imported, since even a skipped task costs a run with nothing to do a process.
- name: Go on, unless nothing changed and all is ready
  ansible.builtin.include_tasks: finish.yml
  when: operands_result.changed or not operands_result.ready
