---
- name: Stop the units
  ansible.builtin.systemd_service:
    name: "{{ item }}"
    state: stopped
  loop: "{{ __common_plan.stop }}"

- name: Have systemd forget that a unit has failed
  ansible.builtin.command:  # noqa: command-instead-of-module
    argv: [systemctl, reset-failed, "{{ item }}"]
  changed_when: true
  loop: "{{ __common_plan.failed_units | default([]) }}"

- name: Remove the files
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ __common_plan.remove }}"

- name: Look for containers that a reload of systemd would leave without GPUs
  gpufleet.nvidia.gpu_holders:
    affected_by: daemon_reload
  register: __common_at_risk

- name: Reload systemd, unless that has to wait for the next boot
  ansible.builtin.systemd_service:
    daemon_reload: true
  when: __common_at_risk.holders == []
