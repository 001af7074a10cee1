---
# ansible-playbook gpufleet.nvidia.operator [-e operator_mode=systemd|deployment] [-e operands_src=values.yaml] [--check]
# To install a systemd unit on other hosts, add: -i hosts -e operator_mode=systemd -e operator_hosts=bastions
- name: Store the spec, if one is given
  hosts: localhost
  connection: local
  gather_facts: false
  module_defaults:
    group/gpufleet.nvidia.cluster:
      kubeconfig: "{{ omit if operator_hosts | default('', true) else operator_kubeconfig | default(omit, true) }}"
      context: "{{ operator_context | default(omit, true) }}"
  tasks:
    - name: Check the extra variables
      gpufleet.nvidia._check_variables:
        playbook: operator

    - name: Refuse an operator_hosts that would be ignored
      ansible.builtin.fail:
        msg: operator_hosts is for operator_mode=systemd, and has to match a host of the inventory. Nothing was changed.
      when:
        - operator_hosts | default('', true) | length > 0
        - operator_mode | default('') != 'systemd' or query('inventory_hostnames', operator_hosts) | length == 0

    - name: Use the operator's namespace for the operands
      ansible.builtin.set_fact:
        operands_namespace: "{{ operator_namespace }}"
      when: operator_namespace | default('', true) | length > 0

    - name: Apply the spec
      ansible.builtin.include_role:
        name: gpufleet.nvidia.operands
      vars:
        operands_wait: false
      when: operands_src | default('', true) | length > 0 or operands_spec | default('') not in ['', none]

- name: Run or install the operator
  hosts: "{{ operator_hosts | default('localhost', true) }}"
  connection: "{{ omit if operator_hosts | default('', true) else 'local' }}"
  gather_facts: false
  pre_tasks:
    - name: Check the extra variables if the first play was skipped
      gpufleet.nvidia._check_variables:
        playbook: operator
      # The first play checks them, unless --limit excludes localhost.
      when: "'localhost' not in ansible_limit | default('localhost')"
  roles:
    - role: gpufleet.nvidia.operator
  post_tasks:
    - name: Publish the outcome
      ansible.builtin.set_stats:
        data:
          gpufleet_operator: "{{ {inventory_hostname: {'conditions': []} | combine(__operator_outcome | items2dict)} }}"
      vars:
        __operator_outcome: >-
          {{ operator_result | dict2items | selectattr('key', 'in', ['changed', 'ready', 'reasons', 'conditions', 'summary']) }}
