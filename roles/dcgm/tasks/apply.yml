---
- name: Install DCGM
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/install.yml"

- name: Run DCGM
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/configure.yml"

- name: Verify DCGM
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/verify.yml"
