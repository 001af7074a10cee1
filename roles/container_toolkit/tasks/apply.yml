---
- name: Install the toolkit
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/install.yml"

- name: Configure CDI and the container runtimes
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/configure.yml"

- name: Verify the toolkit
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/verify.yml"
