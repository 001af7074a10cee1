---
# ansible-playbook gpufleet.nvidia.cluster -e operands_src=values.yaml [--check --diff]
- name: Run the GPU operands
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Refuse the limits of the upgrade playbook, which this one would not keep
      ansible.builtin.fail:
        msg: >-
          {{ __cluster_limits | join(', ') }} would be ignored here, and every node upgraded. Nothing was changed.
          Run gpufleet.nvidia.upgrade instead.
      vars:
        __cluster_names: "{{ query('ansible.builtin.varnames', '^(upgrade_(node_selector|canary|order|topology_key|rollback)|rollback)$') }}"
        __cluster_limits: >-
          {{ __cluster_names and __cluster_names | zip(query('ansible.builtin.vars', *__cluster_names))
             | rejectattr('1', 'in', ['', none, false, 'false', []]) | map('first') | list }}
      when: __cluster_limits | length > 0

    - name: Converge
      block:
        - name: Run the role
          ansible.builtin.import_role:
            name: gpufleet.nvidia.operands
      always:
        - name: Publish
          ansible.builtin.import_tasks: tasks/publish.yml
          vars:
            __publish_as: cluster
            __publish_results: "{{ [operands_result, __operands_upgrade, __operands_last] | select('defined') }}"
