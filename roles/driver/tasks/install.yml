---
- name: Install the sentinel, which reports NotReady while the driver changes
  ansible.builtin.include_role:
    name: gpufleet.nvidia.sentinel
  vars:
    __sentinel_wait_override: false
    __sentinel_allow_disruption_override: "{{ __driver_plan.has_consent }}"
  when: __driver_plan.disrupts and sentinel_state | default('') != 'absent'

- name: Prepare the changes
  ansible.builtin.import_tasks: ../../common/tasks/begin.yml

- name: Download and replace the driver
  block:
    - name: Add the repositories, and download while the old driver still works
      ansible.builtin.include_tasks: ../../common/tasks/download.yml
      vars:
        __common_settings: "{{ __driver_settings }}"
      when: __driver_plan.repositories | length > 0 or __driver_plan.packages | length > 0

    - name: Replace the driver, and restore what is possible after a failure
      vars:
        __role_recovers: true
      block:
        - name: Stop the old driver
          ansible.builtin.include_tasks: stop.yml
          when: __driver_plan.disrupts

        # The files come before the packages, whose scripts can load the module.
        - name: Blacklist nouveau, set the module's options, and load the modules at boot
          ansible.builtin.import_tasks: ../../common/tasks/write_files.yml
          vars:
            __common_templates: "{{ __driver_templates }}"
            __common_paths: "{{ __driver_plan.write }}"

        # An image can have settings of its own in these files.
        - name: Have DKMS build with each kernel's own compiler
          ansible.builtin.blockinfile:
            path: "{{ item }}"
            block: "{{ lookup('template', 'dkms-compiler.conf.j2') }}"
            marker: "# {mark} gpufleet.nvidia"
            create: true
            mode: "0644"
          loop: "{{ __driver_plan.dkms_settings }}"

        - name: Install the driver's packages
          ansible.builtin.include_tasks: ../../common/tasks/packages.yml
          when: __driver_plan.packages | length > 0

        - name: Lock the packages at the driver's version
          gpufleet.nvidia.driver_lock:
            version: "{{ __driver_plan.version }}"
            companions_only: "{{ __driver_plan.state == 'unmanaged' }}"
          when: __driver_plan.lock

        - name: Keep the kernel and its precompiled modules together
          ansible.builtin.include_tasks: kernel_guard.yml
          when: __driver_plan.kernel_guard | length > 0

        - name: Ensure that the modules are built for the running kernel
          gpufleet.nvidia.driver_modules:
            state: built
            version: "{{ __driver_plan.version }}"
          when: __driver_plan.build

        - name: Rebuild the initramfs, which has its own copy of the blacklist and the options
          ansible.builtin.include_tasks: initramfs.yml
          when: __driver_plan.initramfs
      rescue:
        - name: Recover from a failed installation
          ansible.builtin.include_tasks: recover.yml
  always:
    - name: Remove a temporary repository again
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: "{{ __driver_plan.temporary_files | default([]) }}"

- name: Remove the files that only the old driver needed
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ __driver_plan.remove | difference(__driver_plan.temporary_files | default([])) }}"
