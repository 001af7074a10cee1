---
- name: Finish the run
  any_errors_fatal: true
  block:
    - name: Make the changes to the driver that need no drain
      ansible.builtin.include_role:
        name: gpufleet.nvidia.driver
      vars:
        __driver_version_override: "{{ __upgrade_role_plan.version }}"
      when: inventory_hostname in __rollout.undrained_changes

    - name: Write the plan and its page
      ansible.builtin.include_tasks:
        file: "{{ __playbook_tasks }}/write_plan.yml"
        apply: {delegate_to: localhost, become: false, run_once: true}
      vars:
        __upgrade_preview: "{{ __rollout }}"
      run_once: true  # noqa: run-once[task]
      when: __upgrade_file_variables | length > 0 and __rollout.plan is defined

    - name: Publish the outcome of the rollout
      ansible.builtin.import_tasks: "{{ __playbook_tasks }}/publish.yml"
      vars:
        __publish_name: "{{ __rollout_playbook }}"
        __publish_results: "{{ [__rollout | combine({'failed': __rollout.failure | length > 0})] }}"
      run_once: true  # noqa: run-once[task]

    - name: Print the summary
      gpufleet.nvidia._host_summary:
        rollout: "{{ __rollout }}"
        is_told_later: "{{ __rollout_is_told_later }}"
      run_once: true  # noqa: run-once[task]
      register: __rollout_summary

    - name: End with each host's verdict
      gpufleet.nvidia._fail_host:
        verdict: "{{ '' if __rollout_fails_later else __rollout_summary.failures[inventory_hostname] | default('') }}"

- name: End the rounds
  ansible.builtin.meta: end_play
