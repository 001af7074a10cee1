---
- name: Start the operator
  ansible.builtin.include_tasks:
    file: "{{ role_path }}/../common/tasks/start_unit.yml"
    apply:
      become: true
  vars:
    __common_plan: "{{ __operator_plan }}"
    __common_unit: "{{ __operator_plan.unit }}"
