---
- name: Install the driver stack
  ansible.builtin.import_playbook: gpufleet.nvidia.hosts
