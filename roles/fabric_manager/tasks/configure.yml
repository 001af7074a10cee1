---
- name: Set the options
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/options.yml"

# Unlike `systemctl enable`, a link does not reload systemd, which can take the GPUs from containers.
- name: Start Fabric Manager at boot
  ansible.builtin.file:
    src: "{{ __fabric_manager_plan.manager.path }}"
    dest: /etc/systemd/system/multi-user.target.wants/nvidia-fabricmanager.service
    state: link
    follow: false
  when: __fabric_manager_plan.manager.enable | default(false)

- name: Configure IMEX
  ansible.builtin.include_tasks: "{{ 'mask_imex.yml' if __fabric_manager_plan.mask_imex else 'imex.yml' }}"
  when: __fabric_manager_plan.mask_imex or __fabric_manager_plan.imex.is_due | default(false)

# Fabric Manager is new, has changed or does not run.
- name: Ask for Fabric Manager's start
  gpufleet.nvidia._report:
  changed_when: true
  notify: Start Fabric Manager
  when: __fabric_manager_plan.manager.is_due | default(false)

- name: Run the handlers
  ansible.builtin.meta: flush_handlers
