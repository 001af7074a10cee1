---
- name: Install the keys
  ansible.builtin.import_tasks: "{{ role_path }}/../common/tasks/repository_keys.yml"

# ansible-core has no module for zypper.
- name: Add the repositories to zypper
  ansible.builtin.template:
    src: "{{ role_path | dirname }}/common/templates/zypper-repository.j2"
    dest: "{{ item.path }}"
    mode: "{{ __common_mode }}"
  diff: false
  loop: "{{ __common_plan.repositories }}"
  loop_control:
    label: "{{ item.name }}"

- name: Have zypper trust the keys
  ansible.builtin.rpm_key:
    key: "{{ item }}"
  loop: "{{ __common_plan.trusted_keys }}"
