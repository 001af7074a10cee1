---
- name: Install the keys
  ansible.builtin.import_tasks: "{{ role_path }}/../common/tasks/repository_keys.yml"

- name: Add the repositories to dnf
  ansible.builtin.yum_repository:
    name: "{{ item.name }}"
    description: "{{ item.name }}"
    baseurl: "{{ __common_url }}"
    enabled: true
    gpgkey: file://{{ item.key_path }}
    gpgcheck: "{{ item.signs_packages }}"
    repo_gpgcheck: "{{ not item.signs_packages }}"
    includepkgs: "{{ item.only_package or omit }}"
    mode: "{{ __common_mode }}"
  no_log: true
  loop: "{{ __common_plan.repositories }}"
  loop_control:
    label: "{{ item.name }}"
