---
- name: Make CUDA work
  ansible.builtin.import_playbook: gpufleet.nvidia.hosts
