---
# With a caller's ignore_errors, the role would go on past a refusal.
- name: Run the preflight checks
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/preflight.yml"
  ignore_errors: false
  ignore_unreachable: false

- name: Carry out the plan
  when: __sentinel_plan.steps is defined
  ignore_errors: false
  ignore_unreachable: false
  block:
    - name: Refuse to disrupt GPU work without consent
      ansible.builtin.fail:
        msg: "{{ __sentinel_plan.refusal }}"
      when: __sentinel_plan.refusal != '' and not __sentinel_plan.check_mode

    - name: Install the sentinel's files
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/install.yml"
      when: __sentinel_plan.pending and __sentinel_plan.state == 'present'

    - name: Run the sentinel
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/configure.yml"
      when: __sentinel_plan.pending and __sentinel_plan.state == 'present'

    - name: Remove the sentinel
      ansible.builtin.include_tasks: ../../common/tasks/remove.yml
      vars:
        __common_plan: "{{ __sentinel_plan }}"
      when: __sentinel_plan.pending and __sentinel_plan.state == 'absent' and not __sentinel_plan.check_mode

    - name: Verify the host
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/verify.yml"

# Without the preflight's plan, the block above is skipped too. This then runs the file once more, from its top.
- name: Start with the preflight if --start-at-task has skipped it
  ansible.builtin.include_tasks: main.yml
  when: __sentinel_plan.steps is undefined
