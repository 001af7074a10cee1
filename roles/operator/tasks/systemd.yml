---
- name: Have the operator's unit {{ __operator_state }}
  gpufleet.nvidia._host_role:
    role: operator
    settings: "{{ (__operator_inherited if ansible_connection.endswith('local') else {}) | combine(__operator_given, {'environment': {}}) }}"
    secrets:
      environment: "{{ __operator_given.environment | default({}) }}"
  become: true
  register: operator_result
