---
- name: Verify that CUDA still works with the old driver
  ansible.builtin.include_role:
    name: gpufleet.nvidia.sentinel

- name: Report
  ansible.builtin.import_tasks: ../succeeded.yml
