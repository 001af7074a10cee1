---
# ansible-playbook gpufleet.nvidia.cluster -e operands_src=values.yaml [--check --diff]
- name: Run the GPU operands
  hosts: localhost
  connection: local
  gather_facts: false
  pre_tasks:
    - name: Refuse the limits of the upgrade playbook, which this one would not keep
      ansible.builtin.fail:
        msg: >-
          {{ __cluster_limits | join(', ') }} would be ignored here, and every node upgraded. Nothing was changed.
          Run gpufleet.nvidia.upgrade instead.
      vars:
        __cluster_limits: "{{ query('ansible.builtin.varnames', '^upgrade_(node_selector|canary|order|topology_key|rollback)$') }}"
      when: __cluster_limits | length > 0
  roles:
    - role: gpufleet.nvidia.operands
