---
- name: Install the unit that restores the layout
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/install.yml"

- name: Apply the layout
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/configure.yml"

- name: Reboot, because the new MIG mode needs a reset
  ansible.builtin.include_tasks: "{{ role_path }}/tasks/reboot.yml"
  when: __mig_layout.reboot_required | default(false)

- name: Verify the layout
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/verify.yml"
