---
- name: Run the preflight checks
  ansible.builtin.import_tasks: preflight.yml

- name: Apply the planned driver changes
  ansible.builtin.include_tasks: apply.yml
  when: driver_result.pending and not ansible_check_mode

- name: Print the summary
  ansible.builtin.debug:
    msg: "{{ driver_result.summary }}"
