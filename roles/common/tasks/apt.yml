---
- name: Change the packages
  environment:
    DEBIAN_FRONTEND: noninteractive
    # needrestart would restart other services, such as the container runtime.
    NEEDRESTART_SUSPEND: "1"
  block:
    - name: Move the driver's lock to the new packages
      gpufleet.nvidia.driver_lock:
        state: moving
        install: "{{ __common_packages.install }}"
        remove: "{{ __common_packages.remove }}"
        prefer: "{{ __common_packages.prefer }}"
      when: __common_packages.prefer != '' or __common_packages.unlocked | length > 0

    # apt refuses to work after an interrupted installation. Whatever stays broken is about to be replaced.
    - name: Finish an interrupted installation
      ansible.builtin.command: dpkg --force-confold --configure --pending
      changed_when: true
      failed_when: false
      when: __common_packages.was_interrupted

    - name: Install the packages with apt
      gpufleet.nvidia._package_manager:
        module: ansible.builtin.apt
        options:
          name: "{{ __common_packages.specs }}"
          install_recommends: false
          allow_downgrade: true
          allow_change_held_packages: true
          lock_timeout: 600
      when: __common_packages.specs | length > 0

    - name: Remove the old packages with apt
      gpufleet.nvidia._package_manager:
        module: ansible.builtin.apt
        options:
          name: "{{ __common_packages.remove }}"
          state: absent
          purge: true
          allow_change_held_packages: true
          lock_timeout: 600
      when: __common_packages.remove | length > 0
