---
- name: Reconcile the spec and its operands
  gpufleet.nvidia._operands:
    src: "{{ operands_src | default(omit, true) }}"
    spec: "{{ omit if operands_spec | default('') in ['', none] else operands_spec }}"
    name: "{{ operands_name | default(omit, true) }}"
    namespace: "{{ operands_namespace | default(omit, true) }}"
    state: "{{ __operands_state }}"
    strict: "{{ __operands_strict }}"
    force: "{{ operands_force | default(false, true) }}"
    takeover: "{{ operands_takeover | default(false, true) }}"
    reset_defaults: "{{ operands_reset_defaults | default(false, true) }}"
    max_unready: "{{ __operands_max_unready }}"
    rollout: "{{ __operands_rollout | default(omit) }}"
    wait: "{{ __operands_wait | bool and __operands_state == 'absent' }}"
    wait_timeout: "{{ __operands_timeout }}"
  vars:
    __cluster_choice: "{{ __operands_cluster }}"
  register: operands_result
  # A later task reports the failure, without the rest of the result.
  failed_when: false
