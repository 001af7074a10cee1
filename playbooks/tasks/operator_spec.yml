---
- name: Use the operator's namespace for the operands
  ansible.builtin.set_fact:
    operands_namespace: "{{ operator_namespace | default(operands_namespace, true) | default('') }}"

- name: Run the operands role
  ansible.builtin.include_role:
    name: gpufleet.nvidia.operands
  vars:
    operands_wait: false
