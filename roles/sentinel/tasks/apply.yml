---
- name: Install the sentinel's files
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/install.yml"

- name: Run the sentinel
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/configure.yml"

- name: Verify the host
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/verify.yml"
