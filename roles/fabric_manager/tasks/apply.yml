---
- name: Install what Fabric Manager needs at boot
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/install.yml"

- name: Configure and start the fabric's daemons
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/configure.yml"

- name: Verify the fabric
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/verify.yml"
