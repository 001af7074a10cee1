---
- name: Rebuild the initramfs
  ansible.builtin.command:
    argv: "{{ __driver_plan.initramfs_command }}"
  changed_when: true
  when: __driver_plan.initramfs_command | length > 0

- name: Record that the initramfs is current
  gpufleet.nvidia.pending_work:
    names: [initramfs]
    state: absent
