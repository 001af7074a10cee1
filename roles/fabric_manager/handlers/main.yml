---
- name: Start Fabric Manager
  ansible.builtin.include_tasks: "{{ role_path }}/tasks/start_daemon.yml"
  vars:
    __common_unit: "{{ __fabric_manager_plan.manager }}"

- name: Start IMEX
  ansible.builtin.include_tasks: "{{ role_path }}/tasks/start_daemon.yml"
  vars:
    __common_unit: "{{ __fabric_manager_plan.imex }}"
