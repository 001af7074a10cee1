---
# With a caller's ignore_errors, the role would go on past a refusal.
- name: Run the preflight checks
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/preflight.yml"
  ignore_errors: false
  ignore_unreachable: false

- name: Carry out the plan
  when: __container_toolkit_plan.steps is defined
  ignore_errors: false
  ignore_unreachable: false
  block:
    - name: Refuse to disrupt GPU work without consent
      ansible.builtin.fail:
        msg: "{{ __container_toolkit_plan.refusal }}"
      when: __container_toolkit_plan.refusal != '' and not __container_toolkit_plan.check_mode

    - name: Install the toolkit
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/install.yml"
      when: __container_toolkit_plan.pending and __container_toolkit_plan.state != 'absent'

    - name: Configure CDI and the container runtimes
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/configure.yml"
      when: __container_toolkit_plan.pending and __container_toolkit_plan.state != 'absent'

    - name: Remove the toolkit
      ansible.builtin.include_tasks: remove.yml
      when:
        - __container_toolkit_plan.pending and __container_toolkit_plan.state == 'absent'
        - not __container_toolkit_plan.check_mode

    - name: Verify the toolkit
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/verify.yml"

# Without the preflight's plan, the block above is skipped too. This then runs the file once more, from its top.
- name: Start with the preflight if --start-at-task has skipped it
  ansible.builtin.include_tasks: main.yml
  when: __container_toolkit_plan.steps is undefined
