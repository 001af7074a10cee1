---
# This comes first, so that a host on which the module cannot load gets no unit.
- name: Load nvidia_peermem now
  gpufleet.nvidia.driver_modules:
    state: loaded
    names: [nvidia_peermem]

- name: Write the unit that loads nvidia_peermem
  ansible.builtin.template:
    src: gpufleet-peermem.service.j2
    dest: /etc/systemd/system/gpufleet-peermem.service
    mode: "0644"
  when: "'/etc/systemd/system/gpufleet-peermem.service' in __driver_plan.write"

- name: Load nvidia_peermem at boot
  ansible.builtin.file:
    src: /etc/systemd/system/gpufleet-peermem.service
    dest: /etc/systemd/system/multi-user.target.wants/gpufleet-peermem.service
    state: link
    follow: false
  when: __driver_plan.peermem.enable

- name: Start the unit that loads nvidia_peermem
  ansible.builtin.import_tasks: ../../common/tasks/start_unit.yml
  vars:
    __common_unit: "{{ __driver_plan.peermem }}"
  when: __driver_plan.peermem.is_due
