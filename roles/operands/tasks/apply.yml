---
# A survey's unanswered question arrives as an empty string, which counts as unset.
- name: Reconcile the ClusterPolicy or GPUCluster and its operands
  gpufleet.nvidia._operands:
    src: "{{ operands_src | default(omit, true) }}"
    spec: "{{ omit if operands_spec | default('') in ['', none] else operands_spec }}"
    name: "{{ operands_name | default(omit, true) }}"
    namespace: "{{ operands_namespace | default(omit, true) }}"
    state: "{{ operands_state }}"
    strict: "{{ operands_strict }}"
    force: "{{ operands_force }}"
    takeover: "{{ operands_takeover }}"
    wait: "{{ operands_wait | bool and operands_state == 'absent' }}"
    wait_timeout: "{{ __operands_timeout }}"
  register: operands_result
