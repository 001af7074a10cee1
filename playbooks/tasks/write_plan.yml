---
- name: Write the plan and its page
  ansible.builtin.copy:
    dest: "{{ __upgrade_files[item] | expanduser | realpath }}"
    content: >-
      {{ __upgrade_preview.plan | gpufleet.nvidia.plan_page if item == 'upgrade_html'
         else __upgrade_preview.plan | to_nice_json(sort_keys=false) ~ __upgrade_newline }}
    mode: "0644"
  vars:
    __upgrade_newline: "\n"
  loop: "{{ __upgrade_file_variables }}"
  check_mode: false
  diff: false
