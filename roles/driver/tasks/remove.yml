---
- name: Remove the driver, and restore what is possible after a failure
  vars:
    __role_recovers: true
  block:
    - name: Stop the driver
      ansible.builtin.import_tasks: "{{ role_path }}/tasks/stop.yml"
      when: __driver_plan.disrupts

    - name: Prepare the changes
      ansible.builtin.import_tasks: ../../common/tasks/begin.yml

    - name: Unlock the packages
      gpufleet.nvidia.driver_lock:
        state: unlocked
      when: __driver_plan.lock

    - name: Remove the driver's packages
      ansible.builtin.include_tasks: ../../common/tasks/packages.yml
      when: __driver_plan.packages | length > 0
  rescue:
    - name: Recover from a failed removal
      ansible.builtin.include_tasks: recover.yml

- name: Remove the driver's files and repositories
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ __driver_plan.remove }}"

- name: Remove our block from DKMS's settings
  ansible.builtin.blockinfile:
    path: "{{ item }}"
    marker: "# {mark} gpufleet.nvidia"
    state: absent
  loop: "{{ __driver_plan.dkms_settings }}"

- name: Rebuild the initramfs without the blacklist
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/initramfs.yml"
  when: __driver_plan.initramfs

- name: Forget the stopped services and the unloaded modules, which do not come back
  gpufleet.nvidia.pending_work:
    names: [paused, modules]
    state: absent

- name: Remove the sentinel, which would block a driver container
  ansible.builtin.include_role:
    name: gpufleet.nvidia.sentinel
  vars:
    __sentinel_state_override: absent

- name: Reboot if the old module cannot be unloaded, or the new one needs another kernel
  ansible.builtin.include_tasks: "{{ role_path }}/tasks/reboot.yml"
  register: __driver_reboot
  when: __driver_modules.reboot_required | default(false) or __driver_plan.required_kernel != ''

- name: Report the result
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/verify.yml"
