---
- name: Install the driver
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/install.yml"

- name: Start the driver
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/configure.yml"
  when: __driver_plan.required_kernel == ''

- name: Reboot if the old module cannot be unloaded, or the new one needs another kernel
  ansible.builtin.include_tasks: "{{ role_path }}/tasks/reboot.yml"
  register: __driver_reboot
  when: __driver_modules.reboot_required | default(false) or __driver_plan.required_kernel != ''

- name: Verify the driver
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/verify.yml"
