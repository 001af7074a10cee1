---
# ansible-playbook gpufleet.nvidia.uninstall [-e operands_force=true] [--check]
- name: Remove the GPU operands
  hosts: localhost
  connection: local
  gather_facts: false
  roles:
    - role: gpufleet.nvidia.operands
      operands_state: absent
