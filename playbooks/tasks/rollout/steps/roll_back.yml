---
- name: Install the driver that the host had
  ansible.builtin.include_tasks: "{{ __playbook_tasks }}/rollout/steps/driver.yml"
