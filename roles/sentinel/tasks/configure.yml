---
# Unlike `systemctl enable`, a link does not reload systemd, which can take the GPUs from containers.
- name: Start the sentinel at boot
  ansible.builtin.file:
    src: /etc/systemd/system/gpufleet-sentinel.service
    dest: /etc/systemd/system/multi-user.target.wants/gpufleet-sentinel.service
    state: link
    force: true
    follow: false
  when: __sentinel_plan.unit.enable

# The sentinel is new, has changed or does not run.
- name: Notify the handler that starts the sentinel
  gpufleet.nvidia._report:
  changed_when: true
  notify: Start the sentinel
  when: __sentinel_plan.unit.is_due

- name: Run the handlers
  ansible.builtin.meta: flush_handlers
