---
- name: Show how the files would change
  ansible.builtin.import_tasks: ../../common/tasks/write_files.yml
  vars:
    __common_templates: "{{ __fabric_manager_templates }}"
    __common_paths: "{{ __fabric_manager_plan.diffs }}"

- name: Show how Fabric Manager's options would change
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/options.yml"

- name: Report the result
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/report.yml"
