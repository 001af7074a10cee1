---
- name: Write the files
  ansible.builtin.template:
    src: "{{ __common_templates[item] }}"
    dest: "{{ item }}"
    mode: "0644"
  loop: "{{ __common_paths | select('in', __common_templates) }}"
