---
- name: Show how the files would change
  ansible.builtin.import_tasks: ../../common/tasks/write_files.yml
  vars:
    __common_templates: "{{ __dcgm_templates }}"
    __common_paths: "{{ __dcgm_plan.diffs }}"

- name: Report the result
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/report.yml"
