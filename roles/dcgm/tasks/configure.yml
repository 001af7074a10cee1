---
- name: Order DCGM after the driver and the fabric
  ansible.builtin.template:
    src: after-driver.conf.j2
    dest: /etc/systemd/system/nvidia-dcgm.service.d/gpufleet.conf
    mode: "0644"
  when: "'/etc/systemd/system/nvidia-dcgm.service.d/gpufleet.conf' in __dcgm_plan.write"

# Unlike `systemctl enable`, a link does not reload systemd, which can take the GPUs from containers.
- name: Start DCGM at boot
  ansible.builtin.file:
    src: "{{ __dcgm_plan.unit.path }}"
    dest: /etc/systemd/system/multi-user.target.wants/nvidia-dcgm.service
    state: link
    force: true
    follow: false
  when: __dcgm_plan.unit.enable | default(false)

# DCGM is new, has changed or does not run.
- name: Ask for DCGM's start
  gpufleet.nvidia._report:
  changed_when: true
  notify: Start DCGM
  when: __dcgm_plan.unit.is_due

- name: Run the handlers
  ansible.builtin.meta: flush_handlers
