---
- name: Record the outcome in operands_result
  # With -v, Ansible would print the whole result as one line.
  no_log: true
  ansible.builtin.set_fact:
    operands_result: "{{ __operands_results | default([operands_result]) | gpufleet.nvidia._merged_result(ansible_check_mode) }}"

- name: Report the outcome
  gpufleet.nvidia._report:
    result: "{{ operands_result }}"
    lines: "{{ __operands_ready_line }}"
