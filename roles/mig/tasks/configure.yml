---
- name: Apply the layout while the monitors are stopped
  block:
    - name: Stop the services that watch the GPUs
      gpufleet.nvidia.gpu_services:
        state: stopped
        names: "{{ __mig_plan.services }}"
      when: __mig_plan.gpus | length > 0

    - name: Unload nvidia-drm, which keeps an A100 or A30 from being reset
      gpufleet.nvidia.driver_modules:
        state: unloaded
        names: [nvidia_drm]
      when: __mig_plan.unload_drm

    # The module looks again for jobs, and without consent refuses to change any GPU.
    - name: Set the MIG mode and create the instances
      gpufleet.nvidia.mig:
        config: "{{ __mig_plan.stored.config }}"
        force: "{{ __mig_plan.has_consent }}"
        timeout: 120
      register: __mig_layout
      when: __mig_plan.gpus | length > 0

    - name: Store the layout
      ansible.builtin.template:
        src: mig.json.j2
        dest: /etc/gpufleet/mig.json
        mode: "0644"
      when: "'/etc/gpufleet/mig.json' in __mig_plan.write"

    # Unlike `systemctl enable`, a link does not reload systemd, which can take the GPUs from containers.
    - name: Restore the layout at boot
      ansible.builtin.file:
        src: /etc/systemd/system/gpufleet-mig.service
        dest: /etc/systemd/system/multi-user.target.wants/gpufleet-mig.service
        state: link
        force: true
        follow: false
      when: __mig_plan.unit.enable

    # The unit that restores the layout is new, has changed or is not active.
    - name: Notify the handler that starts the unit
      gpufleet.nvidia._report:
      changed_when: true
      notify: Start the unit that restores the MIG layout
      when: __mig_plan.unit.is_due and not __mig_layout.reboot_required | default(false)

    - name: Run the handlers
      ansible.builtin.meta: flush_handlers
  always:
    - name: Load nvidia-drm again
      gpufleet.nvidia.driver_modules:
        state: loaded
        names: [nvidia_drm]
      when: __mig_plan.load_drm

    - name: Start the stopped services again
      gpufleet.nvidia.gpu_services:
        state: restored
      when: __mig_plan.start_services
