---
- name: Connect, unless the host is quarantined
  when: not __rollout_work.only_sets_state
  block:
    - name: Wait for a host that a killed run may have left rebooting
      ansible.builtin.wait_for_connection:
        timeout: 30
      check_mode: false
      failed_when: false
      register: __rollout_connection

    - name: Note the hosts that do not answer, so that the others can ask Slurm about them
      ansible.builtin.group_by:
        key: gpufleet_unread
      changed_when: false
      when: __rollout_connection.msg is defined

    - name: Find the host's node
      gpufleet.nvidia._host_report:
        scheduler: "{{ upgrade_scheduler | default('') }}"
        drain: "{{ upgrade_drain | default('') }}"
        node_name: "{{ __upgrade_node_name }}"
        locate:
          is_reachable: "{{ __rollout_connection.msg is undefined }}"
          lists_quarantined: "{{ 'gpufleet_unread' in groups }}"

    - name: Find the quarantined hosts, which the run goes round
      gpufleet.nvidia._locate_nodes:
        kubeconfig: "{{ operands_kubeconfig | default(omit, true) }}"
        context: "{{ operands_context | default(omit, true) }}"
        names: "{{ ansible_play_hosts }}"
        purpose: rollout
      run_once: true  # noqa: run-once[task]
      register: __rollout_quarantine

    - name: Fail if any other host does not answer
      ansible.builtin.fail:
        msg: "{{ __rollout_connection.msg }} Nothing was changed. To go on without this host, quarantine it."
      when: __rollout_connection.msg is defined and inventory_hostname not in __rollout_quarantine.left_out

    - name: Report a quarantined host to the rollout, without contacting it
      gpufleet.nvidia._host_report:
        enrol: {role_plan: {}}
      register: __rollout_enrolment
      when: inventory_hostname in __rollout_quarantine.left_out

    - name: Add the quarantined hosts to those of the rollout, if no other host is left to do that
      ansible.builtin.add_host:
        name: "{{ item }}"
        groups: "{{ __rollout_group }}"
      loop: "{{ __rollout_quarantine.left_out if __rollout_quarantine.is_every_host_left_out else [] }}"
      changed_when: false

    - name: Spare a quarantined host the preflight checks, which it may well fail
      ansible.builtin.meta: end_host
      when: inventory_hostname in __rollout_quarantine.left_out
