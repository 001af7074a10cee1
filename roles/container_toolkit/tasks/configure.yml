---
# Unlike `systemctl enable`, a link does not reload systemd, which can take the GPUs from containers.
- name: Generate the CDI spec at boot
  ansible.builtin.file:
    src: /etc/systemd/system/gpufleet-cdi.service
    dest: /etc/systemd/system/multi-user.target.wants/gpufleet-cdi.service
    state: link
    force: true
    follow: false
  when: __container_toolkit_plan.unit.enable

# The CDI spec is missing, or the driver, the toolkit or the unit has changed.
- name: Ask for a new CDI spec
  gpufleet.nvidia._report:
  changed_when: true
  notify: Generate the CDI spec
  when: __container_toolkit_plan.unit.is_due

- name: Run the handlers
  ansible.builtin.meta: flush_handlers

# The module looks again for jobs, and restores a runtime's files if it does not come back.
- name: Add the runtime nvidia to the container runtimes
  gpufleet.nvidia.container_runtime:
    names: "{{ __container_toolkit_settings.runtimes }}"
    set_as_default: "{{ __container_toolkit_settings.set_as_default }}"
    toolkit_is_new: "{{ __container_toolkit_plan.is_new }}"
    restart_timeout: "{{ __container_toolkit_settings.timeout }}"
    allow_disruption: "{{ __container_toolkit_plan.has_consent }}"
    consent_variable: container_toolkit_allow_disruption
  when: __container_toolkit_plan.configure_runtimes
