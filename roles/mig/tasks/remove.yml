---
- name: Stop restoring the layout
  ansible.builtin.import_tasks: ../../common/tasks/remove.yml

- name: Report the result
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/report.yml"
