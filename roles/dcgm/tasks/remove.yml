---
- name: Stop DCGM and remove its files
  ansible.builtin.import_tasks: ../../common/tasks/remove.yml
  vars:
    __common_plan: "{{ __dcgm_plan }}"

- name: Remove DCGM's packages
  ansible.builtin.include_tasks: ../../common/tasks/packages.yml
  vars:
    __common_plan: "{{ __dcgm_plan }}"
  when: __dcgm_plan.packages | length > 0
