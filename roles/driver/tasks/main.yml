---
# With a caller's ignore_errors, the role would go on past a refusal.
- name: Run the preflight checks
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/preflight.yml"
  ignore_errors: false
  ignore_unreachable: false

- name: Carry out the plan
  when: __driver_plan.steps is defined
  ignore_errors: false
  ignore_unreachable: false
  block:
    - name: Refuse to disrupt GPU work without consent
      ansible.builtin.fail:
        msg: "{{ __driver_plan.refusal }}"
      when: __driver_plan.refusal != '' and not __driver_plan.check_mode

    - name: Install the driver
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/install.yml"
      when: __driver_plan.pending and __driver_plan.state != 'absent'

    - name: Start the driver
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/configure.yml"
      when:
        - __driver_plan.pending and __driver_plan.state != 'absent' and not __driver_plan.check_mode
        - __driver_plan.required_kernel == ''

    - name: Remove the driver
      ansible.builtin.include_tasks: remove.yml
      when: __driver_plan.pending and __driver_plan.state == 'absent' and not __driver_plan.check_mode

    - name: Reboot if the old module cannot be unloaded, or the new one needs another kernel
      ansible.builtin.include_tasks: reboot.yml
      register: __driver_reboot
      when:
        - __driver_plan.pending and not __driver_plan.check_mode
        - __driver_modules.reboot_required | default(false) or __driver_plan.required_kernel != ''

    - name: Verify the driver
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/verify.yml"

# Without the preflight's plan, the block above is skipped too. This then runs the file once more, from its top.
- name: Start with the preflight if --start-at-task has skipped it
  ansible.builtin.include_tasks: main.yml
  when: __driver_plan.steps is undefined
