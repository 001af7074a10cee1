---
- name: Wait until the host engine lists the GPUs
  ansible.builtin.command: dcgmi discovery -l
  changed_when: false
  register: __dcgm_discovery
  until: __dcgm_discovery is succeeded
  retries: 20
  delay: 3

- name: Report the result
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/report.yml"
