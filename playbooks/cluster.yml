---
# ansible-playbook gpufleet.nvidia.cluster -e operands_src=values.yaml [--check --diff]
- name: Run the GPU operands
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Reconcile the operands and publish the outcome
      block:
        - name: Check the variables
          gpufleet.nvidia._check_variables:
            playbook: cluster
          register: __cluster_check

        - name: Run the operands role
          ansible.builtin.import_role:
            name: gpufleet.nvidia.operands
      always:
        - name: Publish the outcome
          ansible.builtin.import_tasks: tasks/publish.yml
          vars:
            __publish_name: cluster
            __publish_results: "{{ [__cluster_check] | select('defined') | select('failed') + [operands_result] | select('defined') }}"
            __publish_lines: "{{ __operands_idle_summary }}"
