---
- name: Have the operator's Deployment {{ operator_state }}
  gpufleet.nvidia._operator:
    state: "{{ operator_state }}"
    deployment: "{{ __operator_given }}"
    wait: "{{ operator_wait | default(true) in ['', none] or operator_wait | default(true) | bool }}"
    wait_timeout: 600
    kubeconfig: "{{ __operator_given.kubeconfig | default(omit) }}"
    context: "{{ __operator_given.context | default(omit) }}"
  register: operator_result
