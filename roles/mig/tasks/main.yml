---
# With a caller's ignore_errors, the role would go on past a refusal.
- name: Run the preflight checks
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/preflight.yml"
  ignore_errors: false
  ignore_unreachable: false

- name: Carry out the plan
  when: __mig_plan.steps is defined
  ignore_errors: false
  ignore_unreachable: false
  block:
    - name: Refuse to disrupt GPU work without consent
      ansible.builtin.fail:
        msg: "{{ __mig_plan.refusal }}"
      when: __mig_plan.refusal != '' and not __mig_plan.check_mode

    - name: Install the unit that restores the layout
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/install.yml"
      when: __mig_plan.pending and __mig_plan.state == 'present'

    - name: Apply the layout
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/configure.yml"
      when: __mig_plan.pending and __mig_plan.state == 'present'

    - name: Stop restoring the layout
      ansible.builtin.include_tasks: ../../common/tasks/remove.yml
      vars:
        __common_plan: "{{ __mig_plan }}"
      when: __mig_plan.pending and __mig_plan.state == 'absent' and not __mig_plan.check_mode

    - name: Reboot, because the new MIG mode needs a reset
      ansible.builtin.include_tasks: reboot.yml
      when: __mig_layout.reboot_required | default(false)

    - name: Verify the layout
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/verify.yml"

# Without the preflight's plan, the block above is skipped too. This then runs the file once more, from its top.
- name: Start with the preflight if --start-at-task has skipped it
  ansible.builtin.include_tasks: main.yml
  when: __mig_plan.steps is undefined
