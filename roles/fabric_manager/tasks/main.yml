---
# With a caller's ignore_errors, the role would go on past a refusal.
- name: Run the preflight checks
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/preflight.yml"
  ignore_errors: false
  ignore_unreachable: false

- name: Carry out the plan
  when: __fabric_manager_plan.steps is defined
  ignore_errors: false
  ignore_unreachable: false
  block:
    - name: Refuse to disrupt GPU work without consent
      ansible.builtin.fail:
        msg: "{{ __fabric_manager_plan.refusal }}"
      when: __fabric_manager_plan.refusal != '' and not __fabric_manager_plan.check_mode

    - name: Install what Fabric Manager needs at boot
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/install.yml"
      when: __fabric_manager_plan.pending

    - name: Configure and start the fabric's daemons
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/configure.yml"
      when: __fabric_manager_plan.pending

    - name: Verify the fabric
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/verify.yml"

# Without the preflight's plan, the block above is skipped too. This then runs the file once more, from its top.
- name: Start with the preflight if --start-at-task has skipped it
  ansible.builtin.include_tasks: main.yml
  when: __fabric_manager_plan.steps is undefined
