---
- name: Generate the CDI spec
  ansible.builtin.include_tasks: "{{ role_path }}/../common/tasks/start_unit.yml"
  vars:
    __common_plan: "{{ __container_toolkit_plan }}"
    __common_unit: "{{ __container_toolkit_plan.unit }}"
