---
- name: Prune unused objects and update the status
  gpufleet.nvidia._operands:
    kubeconfig: "{{ operands_kubeconfig | default(omit, true) }}"
    context: "{{ operands_context | default(omit, true) }}"
    state: reconciled
    # A rollback stores another spec on purpose.
    stored_specs: "{{ {} if upgrade_result.msg is defined else operands_result.stored_specs }}"
  register: __upgrade_final_reconcile
  failed_when: false
