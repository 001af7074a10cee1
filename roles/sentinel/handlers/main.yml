---
- name: Start the sentinel
  ansible.builtin.include_tasks: "{{ role_path }}/../common/tasks/start_unit.yml"
  vars:
    __common_plan: "{{ __sentinel_plan }}"
    __common_unit: "{{ __sentinel_plan.unit }}"
