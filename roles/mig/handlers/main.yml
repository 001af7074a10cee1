---
- name: Start the unit that restores the MIG layout
  ansible.builtin.include_tasks: "{{ role_path }}/../common/tasks/start_unit.yml"
  vars:
    __common_plan: "{{ __mig_plan }}"
    __common_unit: "{{ __mig_plan.unit }}"
