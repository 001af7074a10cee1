---
- name: Install the repositories' keys
  ansible.builtin.copy:
    dest: "{{ item.key_path }}"
    content: "{{ item.key }}"
    mode: "0644"
  diff: false
  loop: "{{ __common_plan.repositories }}"
  loop_control:
    label: "{{ item.name }}"
