---
- name: Summarise
  ansible.builtin.debug:
    msg: "{{ operands_result.summary | reject('in', __operands_passing_reasons) }}"
