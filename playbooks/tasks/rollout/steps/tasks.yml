---
# The facts include the environment. Over a local connection, that has the cluster's credentials.
- name: Gather facts for maintain_tasks
  ansible.builtin.setup:
  no_log: true

- name: Run maintain_tasks
  ansible.builtin.include_tasks: "{{ __maintain.tasks_path }}"

- name: Run the handlers of the roles that they include
  ansible.builtin.meta: flush_handlers

- name: Report
  ansible.builtin.import_tasks: ../succeeded.yml
