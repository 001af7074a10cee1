---
# ansible-playbook gpufleet.nvidia.upgrade [-e operands_src=values.yaml] [-e upgrade_canary=gpu-0]
#   [-e upgrade_rollback=true] [--check]
# To approve a plan: --check -e upgrade_plan_out=plan.json [-e upgrade_html=plan.html], then -e upgrade_plan=plan.json
# To pause, resume or abort: -e upgrade_state=paused, running or aborted
# To upgrade drivers that are installed on the hosts, add: -i hosts -e driver_version=595
- name: Run the preflight checks on the hosts that have a driver version
  hosts: "{{ hosts_pattern | default('all', true) }}"
  become: true
  gather_facts: false
  any_errors_fatal: true
  vars_files: &host_variables [vars/upgrade.yml, vars/host_driver.yml]
  tasks:
    - name: Check the extra variables before any host is contacted
      gpufleet.nvidia._check_variables:
        playbook: upgrade
        refusals: ["{{ __upgrade_file_refusal }}"]
      run_once: true  # noqa: run-once[task]

    - name: Run the preflight checks
      ansible.builtin.include_tasks: tasks/upgrade_preflight.yml
      when: driver_version | default('', true) | string | length > 0 or driver_state | default('') == 'latest'

    - name: Refuse a --limit that would silently skip the driver pods
      gpufleet.nvidia._check_variables:
        playbook: upgrade
        refusals:
          - if: "{{ 'localhost' not in ansible_limit | default('localhost') and (__upgrade_has_spec or __upgrade_hosts | length == 0) }}"
            msg: >-
              Driver pods and the spec are handled on localhost, which --limit leaves out. Add it, or set driver_version to
              upgrade the hosts alone.
      run_once: true  # noqa: run-once[task]

- name: Validate the upgrade options
  hosts: localhost
  connection: local
  gather_facts: false
  vars_files: vars/upgrade.yml
  tasks:
    - name: Check the extra variables
      gpufleet.nvidia._check_variables:
        playbook: upgrade
        has_hosts: "{{ __upgrade_hosts | length > 0 }}"
        refusals:
          - if: "{{ __upgrade_hosts | length == 0 and (driver_version | default('', true) ~ hosts_pattern | default('', true)) | length > 0 }}"
            msg: >-
              driver_version or hosts_pattern is set, and no host is both chosen and given a driver_version.
              For driver pods, set driver.version in the spec.
          - "{{ __upgrade_file_refusal }}"

    - name: Validate the options before the spec is stored
      gpufleet.nvidia.driver_upgrade: &options
        kubeconfig: "{{ operands_kubeconfig | default(omit, true) }}"
        context: "{{ operands_context | default(omit, true) }}"
        node_selector: "{{ __upgrade_rollout.node_selector | default(omit) }}"
        canary: "{{ __upgrade_rollout.canary | default(omit) }}"
        order: "{{ __upgrade_rollout.order | default(omit) }}"
        topology_key: "{{ __upgrade_rollout.topology_key | default(omit) }}"
        rollback: "{{ __upgrade_rollout.rollback | default(omit) }}"
        waves: "{{ __upgrade_rollout.waves | default(omit) }}"
        soak: "{{ __upgrade_rollout.soak | default(omit) }}"
        max_failures: "{{ __upgrade_rollout.max_failures | default(omit) }}"
        windows: "{{ __upgrade_rollout.windows | default(omit) }}"
        freezes: "{{ __upgrade_rollout.freezes | default(omit) }}"
        state: "{{ __upgrade_rollout.state | default(omit) }}"
        plan: "{{ omit if __upgrade_sees_old_spec else __upgrade_rollout.plan | default(omit) }}"
        max_unready: "{{ operands_max_unready | default(omit, true) }}"
        wait: "{{ not __upgrade_sees_old_spec }}"
        wait_timeout: "{{ upgrade_wait_timeout | default(omit, true) }}"
      vars:
        # The task that stores the spec checks the plan against it.
        __upgrade_sees_old_spec: true
      check_mode: true
      diff: false
      changed_when: false
      when: __upgrade_has_cluster and not (ansible_check_mode or __upgrade_only_stops)

- name: Drain the hosts and upgrade their drivers, as the rollout orders
  hosts: "{{ 'gpufleet_upgraded' if 'gpufleet_upgraded' in groups else '!all' }}"
  become: true
  gather_facts: false
  vars_files: *host_variables
  tasks:
    - name: Run the rounds
      ansible.builtin.import_tasks: tasks/rollout/rounds.yml

- name: Upgrade the driver pods
  hosts: localhost
  connection: local
  gather_facts: false
  vars_files: vars/upgrade.yml
  vars:
    # Check mode does not store a changed spec, so operands_result then holds the whole preview.
    __upgrade_sees_old_spec: "{{ operands_result.plan is defined }}"
    __upgrade_previews_new_spec: "{{ __upgrade_sees_old_spec and upgrade_result.msg is undefined }}"
    __upgrade_preview: "{{ operands_result if __upgrade_previews_new_spec else upgrade_result }}"
    __upgrade_has_spec_failed: "{{ operands_result.msg is defined and not __upgrade_only_stops }}"
    __upgrade_results: >-
      {{ ([operands_result] if __upgrade_previews_new_spec else [operands_result, upgrade_result]) | select('defined')
         + [__upgrade_final_reconcile] | select('defined') | selectattr('msg', 'defined')
         + ([__upgrade_refusal] if ansible_check_mode and __upgrade_preview.refusals is defined else []) }}
    __upgrade_refusal: "{{ __upgrade_preview | gpufleet.nvidia._refused_preview }}"
  tasks:
    - name: End the play if there is no cluster to upgrade
      ansible.builtin.meta: end_play
      when: not __upgrade_has_cluster

    - name: Store the spec, upgrade and publish the outcome
      block:
        - name: Apply the spec
          ansible.builtin.import_role:
            name: gpufleet.nvidia.operands
            tasks_from: apply
          vars:
            # If no spec is given, the role must not install the default one.
            __operands_state_override: "{{ 'present' if __upgrade_has_spec else 'reconciled' }}"
            # The rollout is stored before the spec, so a running operator never sees the new driver without its limits.
            __operands_rollout: "{{ __upgrade_rollout }}"
          when: not __upgrade_only_stops

        - name: Upgrade the nodes to the desired driver
          gpufleet.nvidia.driver_upgrade: *options
          register: upgrade_result
          failed_when: false
          when: not __upgrade_has_spec_failed

        - name: Finish the preview or the run
          ansible.builtin.import_tasks: "tasks/upgrade/{{ 'after_preview' if ansible_check_mode else 'after_run' }}.yml"
          when: not (__upgrade_has_spec_failed or __upgrade_only_stops)

        - name: Report the outcome
          gpufleet.nvidia._report:
            result: "{{ __upgrade_merged | combine({'summary': __upgrade_host_details + __upgrade_merged.summary}) }}"
          vars:
            # The hosts' play leaves its summary to this task, unless it has failed.
            __upgrade_untold: >-
              {{ __upgrade_hosts | map('extract', hostvars) | selectattr('__rollout_summary.untold', 'defined')
                 | map(attribute='__rollout_summary.untold') | first | default({}) }}
            __upgrade_host_details: "{{ __upgrade_untold.details | default([]) }}"
            __upgrade_merged: >-
              {{ ((__upgrade_host_results[:1] if __upgrade_untold else []) + __upgrade_results)
                 | gpufleet.nvidia._merged_result(ansible_check_mode) }}
      always:
        - name: Publish the outcome
          ansible.builtin.import_tasks: tasks/publish.yml
          vars:
            __publish_name: upgrade
            __publish_results: "{{ __upgrade_host_results[:1] + __upgrade_results }}"

- name: End a preview with the verdict on each host
  hosts: "{{ 'gpufleet_upgraded' if ansible_check_mode and 'gpufleet_upgraded' in groups else '!all' }}"
  gather_facts: false
  tasks:
    - name: End with each host's verdict
      gpufleet.nvidia._fail_host:
        verdict: "{{ __rollout_summary.failures[inventory_hostname] | default('') }}"
      any_errors_fatal: true
