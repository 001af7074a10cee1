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
        key: "{{ 'gpufleet_unread' if __rollout_connection.msg is defined else 'gpufleet_read' }}"
      changed_when: false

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

    - name: Leave out a quarantined host, and fail if any other does not answer
      ansible.builtin.include_tasks: "{{ __playbook_tasks }}/rollout/{{ __rollout_absence }}.yml"
      vars:
        __rollout_absence: >-
          {{ 'quarantined' if inventory_hostname in __rollout_quarantine.left_out
             else 'unreachable' if __rollout_connection.msg is defined else 'idle' }}
