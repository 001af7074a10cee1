---
- name: Refuse to act if only a plan was asked for
  ansible.builtin.fail:
    msg: "{{ __upgrade_file_variables | join(' and ') }} is for a preview. Add --check. Nothing was changed."
  when: __upgrade_file_variables | length > 0 and not ansible_check_mode
