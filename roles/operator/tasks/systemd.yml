---
- name: Ensure that the operator's systemd unit is {{ __operator_state }}
  gpufleet.nvidia._host_role:
    role: operator
    settings: >-
      {{ (__operator_controller_settings if ansible_connection.endswith('local') else {})
         | combine(__operator_settings, {'environment': {}}) }}
    secrets:
      environment: "{{ __operator_settings.environment | default({}) }}"
  become: true
  register: operator_result
