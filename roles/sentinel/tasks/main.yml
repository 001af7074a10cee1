---
- name: Run the preflight checks
  ansible.builtin.import_tasks: preflight.yml

- name: Carry out the plan
  when: __sentinel_plan.steps is defined
  block:
    - name: Refuse to disrupt GPU work without consent
      ansible.builtin.fail:
        msg: "{{ __sentinel_plan.refusal }}"
      when: __sentinel_plan.refusal != '' and not __sentinel_plan.check_mode

    - name: Install the sentinel's files
      ansible.builtin.import_tasks: install.yml
      when: __sentinel_plan.pending and __sentinel_plan.state == 'present'

    - name: Run the sentinel
      ansible.builtin.import_tasks: configure.yml
      when: __sentinel_plan.pending and __sentinel_plan.state == 'present'

    - name: Remove the sentinel
      ansible.builtin.include_tasks: ../../common/tasks/remove.yml
      vars:
        __common_plan: "{{ __sentinel_plan }}"
      when: __sentinel_plan.pending and __sentinel_plan.state == 'absent' and not __sentinel_plan.check_mode

    - name: Verify the host
      ansible.builtin.import_tasks: verify.yml

- name: Start with the preflight if --start-at-task has skipped it
  ansible.builtin.include_tasks: main.yml
  when: __sentinel_plan.steps is undefined
