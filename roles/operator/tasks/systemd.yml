---
- name: Manage the operator's systemd unit
  become: true
  # With a caller's ignore_errors, the role would go on past a refusal.
  ignore_errors: false
  block:
    - name: Run the preflight checks
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/preflight.yml"

    - name: Refuse to disrupt GPU work without consent
      gpufleet.nvidia._report:
        failure: "{{ '' if __operator_plan.check_mode else __operator_plan.refusal }}"

    - name: Install the unit
      ansible.builtin.include_tasks: "{{ role_path }}/tasks/install.yml"
      when: __operator_plan.pending and __operator_state == 'present'

    - name: Configure and start the unit
      ansible.builtin.include_tasks: "{{ role_path }}/tasks/configure.yml"
      when: __operator_plan.pending and __operator_state == 'present'

    - name: Remove the unit
      ansible.builtin.include_tasks: ../../common/tasks/remove.yml
      vars:
        __common_plan: "{{ __operator_plan }}"
      when: __operator_plan.pending and __operator_state == 'absent' and not __operator_plan.check_mode

    - name: Verify the unit
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/verify.yml"
