---
- name: Check the host
  block:
    - name: Check that the variables ask for an upgrade
      gpufleet.nvidia._check_host_upgrade:
        driver_state: "{{ driver_state | default('') }}"
        state: "{{ upgrade_state | default('') }}"
        has_spec: "{{ __upgrade_has_spec }}"
        has_plan: "{{ 'plan' in __upgrade_rollout or __upgrade_file_variables | length > 0 }}"
        named_hosts: "{{ __upgrade_canary + __upgrade_order }}"
      register: __upgrade_host

    - name: Validate the variables of the roles
      ansible.builtin.import_tasks: validate_role_variables.yml

    - name: Connect
      ansible.builtin.import_tasks: rollout/connect.yml

    - name: Plan the change of the host's driver
      when: not __rollout_work.only_sets_state
      block:
        - name: Run the driver role's preflight checks
          ansible.builtin.include_role:
            name: gpufleet.nvidia.driver
            tasks_from: preflight
          vars:
            # A host whose GPUs cannot run the driver is left out, and the others go on.
            __driver_fails_if_blocked: false

        - name: Keep the plan, which later runs of the role would overwrite
          ansible.builtin.set_fact:
            __upgrade_role_plan: "{{ driver_result }}"

    - name: Enrol the host
      ansible.builtin.import_tasks: rollout/enrol.yml
      vars:
        __rollout_role_plan: "{{ __upgrade_role_plan | default({}) }}"
  always:
    - name: Print the causes, if the checks have failed
      gpufleet.nvidia._host_summary:
        if_failed: true
      run_once: true  # noqa: run-once[task]
