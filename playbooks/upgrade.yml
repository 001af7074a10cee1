---
# ansible-playbook gpufleet.nvidia.upgrade [-e operands_src=values.yaml] [-e upgrade_canary=gpu-0]
#   [-e upgrade_rollback=true] [--check]
- name: Upgrade the GPU drivers
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    # What is left of `team in (a,b)` selects every node that has a team.
    - name: Refuse a value that -e has cut off at a space
      ansible.builtin.fail:
        msg: >-
          Part of an -e option was lost: {{ _raw_params }}. Nothing was changed.
          Quote a value with spaces twice, as in -e "upgrade_node_selector='team in (a,b)'".
      when: _raw_params is defined

    - name: Check the options before anything is stored
      gpufleet.nvidia.driver_upgrade: &options
        node_selector: "{{ upgrade_node_selector | default(omit, true) }}"
        canary: "{{ upgrade_canary | default(omit, true) }}"
        order: "{{ upgrade_order | default(omit, true) }}"
        topology_key: "{{ upgrade_topology_key | default(omit, true) }}"
        rollback: "{{ upgrade_rollback | default(rollback) | default(omit, true) }}"
        wait_timeout: "{{ upgrade_wait_timeout | default(omit, true) }}"
      check_mode: true
      diff: false
      changed_when: false
      when: not ansible_check_mode

    - name: Apply the spec
      ansible.builtin.import_role:
        name: gpufleet.nvidia.operands
        tasks_from: apply
      vars:
        # Without a spec, this must not install the defaults.
        operands_state: "{{ 'present' if operands_src | default('') or operands_spec | default('') else 'reconciled' }}"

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
          gpufleet.nvidia.cluster_policy:
            state: reconciled
          when: not ansible_check_mode
