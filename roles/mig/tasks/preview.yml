---
- name: Show how the files would change
  ansible.builtin.import_tasks: ../../common/tasks/write_files.yml
  vars:
    __common_templates: "{{ __mig_templates }}"
    __common_paths: "{{ __mig_plan.diffs }}"

- name: Report the result
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/report.yml"
