---
- name: Install the keys
  ansible.builtin.import_tasks: "{{ role_path }}/../common/tasks/repository_keys.yml"

# The modules for apt's sources need gpg or python3-debian, which a minimal system lacks.
- name: Add the repositories to apt
  ansible.builtin.template:
    src: "{{ role_path | dirname }}/common/templates/apt-repository.j2"
    dest: "{{ item.path }}"
    mode: "{{ __common_mode }}"
  diff: false
  loop: "{{ __common_plan.repositories }}"
  loop_control:
    label: "{{ item.name }}"
