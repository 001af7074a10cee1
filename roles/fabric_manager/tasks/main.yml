---
# With a caller's ignore_errors, the role would go on past a refusal.
- name: Run the preflight checks
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/preflight.yml"
  ignore_errors: false
  ignore_unreachable: false

- name: Run the tasks that the plan names
  ignore_errors: false
  ignore_unreachable: false
  vars:
    __common_plan: "{{ __fabric_manager_plan | default({}) }}"
  block:
    # Without a plan, as after --start-at-task, this runs the file once more from its top.
    - name: Carry out the plan
      ansible.builtin.include_tasks: "{{ role_path }}/tasks/{{ __fabric_manager_plan.tasks_file | default('main.yml') }}"
