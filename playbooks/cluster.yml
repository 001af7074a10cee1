---
# ansible-playbook gpufleet.nvidia.cluster -e operands_src=values.yaml [--check --diff]
- name: Run the GPU operands
  hosts: localhost
  connection: local
  gather_facts: false
  roles:
    - role: gpufleet.nvidia.operands
