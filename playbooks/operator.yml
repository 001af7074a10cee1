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
        refusals:
          - if: >-
              {{ operator_hosts | default('', true) | length > 0
                 and (operator_mode | default('') != 'systemd' or query('inventory_hostnames', operator_hosts) | length == 0) }}
            msg: operator_hosts is for operator_mode=systemd, and has to match a host of the inventory.

    - name: Apply the spec
      ansible.builtin.include_tasks: "{{ playbook_dir }}/tasks/operator_spec.yml"
      when: operands_src | default('', true) | length > 0 or operands_spec | default('') not in ['', none]

- name: Run or install the operator
  hosts: "{{ operator_hosts | default('localhost', true) }}"
  connection: "{{ omit if operator_hosts | default('', true) else 'local' }}"
  gather_facts: false
  pre_tasks:
    # --limit may have left out the first play.
    - name: Check the extra variables
      gpufleet.nvidia._check_variables:
        playbook: operator
      run_once: true  # noqa: run-once[task]
  roles:
    - role: gpufleet.nvidia.operator
  post_tasks:
    - name: Publish the outcome
      gpufleet.nvidia._report:
        aggregate: true
        stats:
          gpufleet_operator: "{{ {inventory_hostname: {'conditions': []} | combine(__operator_outcome | items2dict)} }}"
      vars:
        __operator_outcome: >-
          {{ operator_result | dict2items | selectattr('key', 'in', ['changed', 'ready', 'reasons', 'conditions', 'summary']) }}
