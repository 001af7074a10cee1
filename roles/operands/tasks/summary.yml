---
- name: Print the summary
  ansible.builtin.debug:
    msg: "{{ operands_result.summary | reject('in', __operands_transient_reasons) }}"
