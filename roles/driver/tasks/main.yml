---
- name: Check the host
  ansible.builtin.import_tasks: preflight.yml

- name: Change the driver
  ansible.builtin.include_tasks: apply.yml
  when: driver_result.pending and not ansible_check_mode

- name: Summarise
  ansible.builtin.debug:
    msg: "{{ driver_result.summary }}"
