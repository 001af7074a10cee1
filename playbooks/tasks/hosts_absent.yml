---
# The driver is removed first, because only its role refuses to run while the GPUs are in use.
- name: Remove the driver
  ansible.builtin.import_role:
    name: gpufleet.nvidia.driver
  tags: driver

- name: Remove the container toolkit
  ansible.builtin.import_role:
    name: gpufleet.nvidia.container_toolkit
  when: __hosts_wants_toolkit
  tags: container_toolkit

- name: Remove DCGM
  ansible.builtin.import_role:
    name: gpufleet.nvidia.dcgm
  when: __hosts_wants_dcgm
  tags: dcgm

- name: Stop restoring the MIG layout
  ansible.builtin.import_role:
    name: gpufleet.nvidia.mig
  tags: mig

- name: Remove the sentinel
  ansible.builtin.import_role:
    name: gpufleet.nvidia.sentinel
  tags: sentinel

- name: Finish the host
  ansible.builtin.include_tasks: "{{ __playbook_tasks }}/hosts_end.yml"
  tags: always
