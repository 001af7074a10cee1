---
- name: Have the operator's Deployment {{ __operator_state }}
  gpufleet.nvidia._operator:
    state: "{{ __operator_state }}"
    deployment: "{{ __operator_given | combine(dict(__operator_texts | zip(__operator_texts | map('extract', __operator_given) | map('from_yaml')))) }}"
    wait: "{{ operator_wait | default(true) in ['', none] or operator_wait | default(true) | bool }}"
    wait_timeout: 600
  vars:
    # The mappings that came from a survey's text area.
    __operator_texts: >-
      {{ __operator_given | dict2items | selectattr('key', 'in', ['environment', 'resources', 'pod_template'])
         | selectattr('value', 'string') | map(attribute='key') | list }}
  register: operator_result
