---
- name: Stop DCGM and remove its files
  ansible.builtin.import_tasks: ../../common/tasks/remove.yml

- name: Remove DCGM's packages
  ansible.builtin.include_tasks: ../../common/tasks/packages.yml
  when: __dcgm_plan.packages | length > 0

- name: Report the result
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/report.yml"
