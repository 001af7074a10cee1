---
- name: Ensure that the operator's Deployment is {{ __operator_state }}
  gpufleet.nvidia._operator:
    state: "{{ __operator_state }}"
    deployment: "{{ __operator_settings | combine(dict(__operator_yaml_keys | zip(__operator_yaml_values)), __operator_files) }}"
    wait: "{{ operator_wait | default(true) in ['', none] or operator_wait | default(true) | bool }}"
    wait_timeout: 600
  vars:
    __operator_files:
      files:
        rules: "{{ lookup('ansible.builtin.file', role_path ~ '/files/prometheus-rule.yml') }}"
        dashboard: "{{ lookup('ansible.builtin.file', role_path ~ '/files/dashboard.json') }}"
    # A survey's text area gives these mappings as YAML text.
    __operator_yaml_keys: >-
      {{ __operator_settings | dict2items | selectattr('key', 'in', ['environment', 'resources', 'pod_template', 'monitoring_labels'])
         | selectattr('value', 'string') | map(attribute='key') | list }}
    __operator_yaml_values: "{{ __operator_yaml_keys | map('extract', __operator_settings) | map('from_yaml') }}"
  register: operator_result
  # The role's last task reports a failure, without the rest of the result.
  failed_when: false
