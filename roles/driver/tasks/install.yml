---
- name: Install the sentinel, which reports NotReady while the driver changes
  ansible.builtin.include_role:
    name: gpufleet.nvidia.sentinel
  vars:
    __sentinel_wait_override: false
    __sentinel_allow_disruption_override: "{{ __driver_plan.has_consent }}"
  when: __driver_plan.disrupts and not __driver_plan.check_mode and sentinel_state | default('') != 'absent'

- name: Prepare the changes
  ansible.builtin.import_tasks: ../../common/tasks/begin.yml
  vars:
    __common_plan: "{{ __driver_plan }}"

- name: Download and replace the driver
  block:
    - name: Add the repositories, and download while the old driver still works
      ansible.builtin.include_tasks: ../../common/tasks/download.yml
      vars:
        __common_plan: "{{ __driver_plan }}"
        __common_settings: "{{ __driver_settings }}"
      when: __driver_plan.repositories | length > 0 or __driver_plan.packages | length > 0

    - name: Replace the driver, and restore what is possible after a failure
      block:
        - name: Stop the old driver
          ansible.builtin.include_tasks: stop.yml
          when: __driver_plan.disrupts and not __driver_plan.check_mode

        # The files come before the packages, whose scripts can load the module.
        - name: Blacklist nouveau and set the module's options
          ansible.builtin.template:
            src: modprobe.conf.j2
            dest: /etc/modprobe.d/gpufleet-nvidia.conf
            mode: "0644"
          vars:
            __driver_module_options: "{{ __driver_plan.module_options }}"
          when: "'/etc/modprobe.d/gpufleet-nvidia.conf' in __driver_plan.write"

        - name: Load the modules at boot
          ansible.builtin.template:
            src: modules-load.conf.j2
            dest: /etc/modules-load.d/gpufleet-nvidia.conf
            mode: "0644"
          when: "'/etc/modules-load.d/gpufleet-nvidia.conf' in __driver_plan.write"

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
          vars:
            __common_plan: "{{ __driver_plan }}"
          when: __driver_plan.packages | length > 0 and not __driver_plan.check_mode

        - name: Lock the packages at the driver's version
          gpufleet.nvidia.driver_lock:
            version: "{{ __driver_plan.version }}"
            companions_only: "{{ __driver_plan.state == 'unmanaged' }}"
          when: __driver_plan.lock and not __driver_plan.check_mode

        - name: Keep the kernel and its precompiled modules together
          ansible.builtin.include_tasks: kernel_guard.yml
          when: __driver_plan.kernel_guard | length > 0 and not __driver_plan.check_mode

        - name: Ensure that the modules are built for the running kernel
          gpufleet.nvidia.driver_modules:
            state: built
            version: "{{ __driver_plan.version }}"
          when: __driver_plan.build and not __driver_plan.check_mode

        - name: Rebuild the initramfs, which has its own copy of the blacklist and the options
          ansible.builtin.include_tasks: initramfs.yml
          when: __driver_plan.initramfs and not __driver_plan.check_mode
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
