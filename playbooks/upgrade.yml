---
# ansible-playbook gpufleet.nvidia.upgrade [-e operands_src=values.yaml] [-e upgrade_canary=gpu-0]
#   [-e upgrade_rollback=true] [--check]
# For drivers on the hosts themselves: -i hosts -e driver_version=595
- name: Check the hosts that are given a driver
  hosts: "{{ hosts_pattern | default('all', true) }}"
  become: true
  gather_facts: false
  any_errors_fatal: true
  vars_files: vars/upgrade.yml
  tasks:
    - name: Check the extra variables before any host
      gpufleet.nvidia._check_variables:
        playbook: upgrade
      run_once: true  # noqa: run-once[task]

    - name: Check the host
      ansible.builtin.include_tasks: tasks/upgrade_preflight.yml
      when: driver_version | default('', true) | string | length > 0 or driver_state | default('') == 'latest'

    - name: Refuse a limit that would leave out the driver pods without a word
      ansible.builtin.fail:
        msg: >-
          Driver pods and the spec are handled on localhost, which --limit leaves out. Add it, or set driver_version to
          upgrade the hosts alone. Nothing was changed.
      when:
        - "'localhost' not in ansible_limit | default('localhost')"
        - __upgrade_has_spec or __upgrade_hosts | length == 0

- name: Check the options
  hosts: localhost
  connection: local
  gather_facts: false
  vars_files: vars/upgrade.yml
  tasks:
    - name: Check the extra variables
      gpufleet.nvidia._check_variables:
        playbook: upgrade
        has_hosts: "{{ __upgrade_hosts | length > 0 }}"

    - name: Refuse a version that no host gets
      ansible.builtin.fail:
        msg: >-
          driver_version or hosts_pattern is set, and no host is both chosen and given a driver_version.
          For driver pods, set driver.version in the spec. Nothing was changed.
      when: __upgrade_hosts | length == 0 and (driver_version | default('', true) ~ hosts_pattern | default('', true)) | length > 0

    - name: Check the options before anything is stored
      gpufleet.nvidia.driver_upgrade: &options
        kubeconfig: "{{ operands_kubeconfig | default(omit, true) }}"
        context: "{{ operands_context | default(omit, true) }}"
        node_selector: "{{ upgrade_node_selector | default(omit, true) }}"
        canary: "{{ __upgrade_canary | reject('in', __upgrade_hosts) }}"
        order: "{{ __upgrade_order | reject('in', __upgrade_hosts) }}"
        topology_key: "{{ upgrade_topology_key | default(omit, true) }}"
        rollback: "{{ upgrade_rollback | default(omit, true) }}"
        wait_timeout: "{{ upgrade_wait_timeout | default(omit, true) }}"
      check_mode: true
      diff: false
      changed_when: false
      when: __upgrade_has_cluster and not ansible_check_mode

- name: Upgrade the drivers on the hosts
  # Hosts that an earlier run left unfinished may hold the slots, so they come first.
  hosts: >-
    {{ (groups.gpufleet_unfinished | default([])) + (groups.gpufleet_due | default([])) or '!all' }}
  become: true
  gather_facts: false
  serial: "{{ hostvars[__upgrade_hosts[0]].__upgrade_options.serial if __upgrade_hosts | default([]) else 1 }}"
  max_fail_percentage: 0
  vars_files: vars/upgrade.yml
  tasks:
    - name: Upgrade as many at a time as the budget allows
      ansible.builtin.include_tasks: tasks/upgrade_round.yml
      loop: "{{ ansible_play_batch }}"
      loop_control:
        loop_var: __upgrade_first

- name: Upgrade the driver pods
  hosts: localhost
  connection: local
  gather_facts: false
  vars_files: vars/upgrade.yml
  tasks:
    - name: End here without a cluster
      ansible.builtin.meta: end_play
      when: not __upgrade_has_cluster

    - name: Store and upgrade
      block:
        - name: Apply the spec
          ansible.builtin.import_role:
            name: gpufleet.nvidia.operands
            tasks_from: apply
          vars:
            # Without a spec, this must not install the defaults.
            __operands_instead: "{{ 'present' if __upgrade_has_spec else 'reconciled' }}"

        - name: Say what that calls for
          ansible.builtin.import_role:
            name: gpufleet.nvidia.operands
            tasks_from: summary

        - name: Upgrade
          block:
            - name: Move the nodes to the wanted driver
              gpufleet.nvidia.driver_upgrade: *options
              register: upgrade_result

            - name: Summarise the upgrade
              ansible.builtin.debug:
                msg: "{{ __upgrade_unstored if ansible_check_mode and operands_result.changed else upgrade_result.summary }}"
              vars:
                __upgrade_unstored: >-
                  The edit is not stored, so its preview is the summary above.
                  That covers every node, whatever upgrade_node_selector says.
          always:
            - name: Remove what the nodes have left behind, and store the status
              gpufleet.nvidia._operands:
                kubeconfig: "{{ operands_kubeconfig | default(omit, true) }}"
                context: "{{ operands_context | default(omit, true) }}"
                state: reconciled
                # A rollback stores another spec on purpose.
                stored_specs: "{{ omit if upgrade_result is failed else operands_result.stored_specs }}"
              register: __upgrade_last
              when: not ansible_check_mode

        - name: Fail a preview that the real run would refuse
          ansible.builtin.include_tasks: tasks/upgrade_refusal.yml
          vars:
            __upgrade_refusals: "{{ (operands_result if operands_result is changed else upgrade_result).refusals | default({}) }}"
          when: ansible_check_mode and __upgrade_refusals | length > 0
      always:
        - name: Publish
          ansible.builtin.import_tasks: tasks/publish.yml
          vars:
            __publish_as: upgrade
            # An edit that is not stored has its whole preview in the first.
            __publish_results: >-
              {{ ([operands_result] if ansible_check_mode and operands_result is changed and upgrade_result | default({}) is not failed
                  else [operands_result, upgrade_result]) | select('defined')
                 + [__upgrade_last, __upgrade_refusal] | select('defined') | select('failed') }}

- name: Fail a preview that a host would refuse
  hosts: "{{ groups.gpufleet_checked | default('!all') if ansible_check_mode else '!all' }}"
  gather_facts: false
  tasks:
    - name: Say what the real run would refuse
      ansible.builtin.fail:
        msg: "The real run would be refused. {{ __upgrade_failure }}"
      when: __upgrade_failure is defined
