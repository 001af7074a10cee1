---
# With a caller's ignore_errors, the role would go on past a refusal.
- name: Run the preflight checks
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/preflight.yml"
  ignore_errors: false
  ignore_unreachable: false

- name: Carry out the plan
  when: __dcgm_plan.steps is defined
  ignore_errors: false
  ignore_unreachable: false
  block:
    - name: Refuse to disrupt GPU work without consent
      ansible.builtin.fail:
        msg: "{{ __dcgm_plan.refusal }}"
      when: __dcgm_plan.refusal != '' and not __dcgm_plan.check_mode

    - name: Install DCGM
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/install.yml"
      when: __dcgm_plan.pending and __dcgm_plan.state != 'absent'

    - name: Run DCGM
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/configure.yml"
      when: __dcgm_plan.pending and __dcgm_plan.state != 'absent'

    - name: Remove DCGM
      ansible.builtin.include_tasks: remove.yml
      when: __dcgm_plan.pending and __dcgm_plan.state == 'absent' and not __dcgm_plan.check_mode

    - name: Verify DCGM
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/verify.yml"

# Without the preflight's plan, the block above is skipped too. This then runs the file once more, from its top.
- name: Start with the preflight if --start-at-task has skipped it
  ansible.builtin.include_tasks: main.yml
  when: __dcgm_plan.steps is undefined
