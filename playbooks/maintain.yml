---
# ansible-playbook -i hosts gpufleet.nvidia.maintain [-e maintain_tasks=kernel.yml] [-e maintain_reboot=true]
#   [-e maintain_mig_config=all-1g.10gb] [--check]
# The upgrade_* variables apply, such as upgrade_serial, upgrade_waves and upgrade_state.
- name: Run the preflight checks on the hosts
  hosts: "{{ hosts_pattern | default('all', true) }}"
  gather_facts: false
  any_errors_fatal: true
  vars_files: &variables [vars/upgrade.yml, vars/maintenance.yml]
  tasks:
    - name: Check the variables before any host is contacted
      gpufleet.nvidia._check_variables:
        playbook: maintain
        refusals: ["{{ __upgrade_file_refusal }}"]
        maintenance:
          tasks: "{{ maintain_tasks | default('') }}"
          reboot: "{{ maintain_reboot | default('') }}"
          mig_config: "{{ maintain_mig_config | default('') }}"
          state: "{{ upgrade_state | default('') }}"
      run_once: true  # noqa: run-once[task]
      register: __maintain

    - name: Load maintain_tasks without running them, so that a mistake in them drains no host
      ansible.builtin.include_tasks:
        file: "{{ __maintain.tasks_path }}"
        apply: {when: false, run_once: true}
      run_once: true  # noqa: run-once[task]
      when: __maintain.tasks_path | length > 0

    - name: Check the host
      block:
        - name: Connect
          ansible.builtin.import_tasks: tasks/rollout/connect.yml

        - name: Find the host's scheduler
          gpufleet.nvidia._host_report:
            scheduler: "{{ upgrade_scheduler | default('') }}"
            drain: "{{ upgrade_drain | default('') }}"
            maintenance: "{{ __maintain.work }}"
            health_checks: "{{ upgrade_health_checks | default(omit, true) }}"
          ignore_unreachable: "{{ __rollout_work.only_sets_state }}"
          register: __maintain_host

        - name: Run the mig role's preflight checks
          ansible.builtin.include_role:
            name: gpufleet.nvidia.mig
            tasks_from: preflight
            apply: {become: true}
          vars:
            __mig_config_override: "{{ __maintain.work.mig_config }}"
          when: __maintain_host.plans_mig | default(false)

        - name: Enrol the host
          ansible.builtin.import_tasks: tasks/rollout/enrol.yml
          vars:
            __rollout_role_plan: "{{ {'pending': __maintain_host.plans_mig | default(false) and mig_result.pending} }}"
      always:
        - name: Print the causes, if the checks have failed
          gpufleet.nvidia._host_summary:
            if_failed: true
          run_once: true  # noqa: run-once[task]

- name: Drain the hosts and work on them, as the rollout orders
  hosts: "{{ 'gpufleet_maintained' if 'gpufleet_maintained' in groups else '!all' }}"
  gather_facts: false
  vars_files: *variables
  tasks:
    - name: Run the rounds
      ansible.builtin.import_tasks: tasks/rollout/rounds.yml
