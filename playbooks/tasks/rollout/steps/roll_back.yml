---
- name: Install the driver that the host had
  ansible.builtin.import_tasks: driver.yml
