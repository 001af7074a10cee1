---
- name: Show how the files would change
  ansible.builtin.import_tasks: ../../common/tasks/write_files.yml
  vars:
    __common_templates: "{{ __container_toolkit_templates }}"
    __common_paths: "{{ __container_toolkit_plan.diffs }}"

- name: Report the result
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/report.yml"
