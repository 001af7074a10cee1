---
- name: Change the driver
  ansible.builtin.include_role:
    name: gpufleet.nvidia.driver

- name: Bring up the fabric
  ansible.builtin.include_role:
    name: gpufleet.nvidia.fabric_manager

- name: See that CUDA works
  ansible.builtin.include_role:
    name: gpufleet.nvidia.sentinel
