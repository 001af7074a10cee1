---
# ansible-playbook gpufleet.nvidia.cluster -e operands_src=values.yaml [--check --diff]
- name: Run the GPU operands
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Reconcile the operands and publish the outcome
      block:
        - name: Run the operands role
          ansible.builtin.import_role:
            name: gpufleet.nvidia.operands
            # Its module checks the same.
            rolespec_validate: false
          vars:
            __operands_published_as: gpufleet_cluster
            __operands_unkept: [upgrade_node_selector, upgrade_canary, upgrade_order, upgrade_topology_key, upgrade_rollback]

        - name: End here if the first task has said it all
          ansible.builtin.meta: end_play
          when: operands_result.ready and not operands_result.changed
      always:
        - name: Publish the outcome
          ansible.builtin.import_tasks: tasks/publish.yml
          vars:
            __publish_name: cluster
            __publish_results: "{{ [operands_result, __operands_upgrade, __operands_final_reconcile] | select('defined') }}"
