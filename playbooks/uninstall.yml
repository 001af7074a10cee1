---
# ansible-playbook gpufleet.nvidia.uninstall [-e operands_force=true] [--check]
- name: Remove the GPU operands
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Check the extra variables
      gpufleet.nvidia._check_variables:
        playbook: uninstall

    - name: Remove the operands and publish the outcome
      block:
        - name: Run the operands role
          ansible.builtin.import_role:
            name: gpufleet.nvidia.operands
          vars:
            __operands_state_override: absent
      always:
        - name: Publish the outcome
          ansible.builtin.import_tasks: tasks/publish.yml
          vars:
            __publish_name: uninstall
            __publish_results: "{{ [operands_result] | select('defined') }}"
            __publish_lines: "{{ __operands_idle_summary }}"
