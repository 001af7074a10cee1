---
- name: Install the driver that the host had
  ansible.builtin.include_tasks: "{{ playbook_dir }}/tasks/rollout/steps/driver.yml"
