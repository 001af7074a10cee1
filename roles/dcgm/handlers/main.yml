---
- name: Start DCGM
  ansible.builtin.include_tasks: "{{ role_path }}/../common/tasks/start_unit.yml"
  vars:
    __common_plan: "{{ __dcgm_plan }}"
    __common_unit: "{{ __dcgm_plan.unit }}"
