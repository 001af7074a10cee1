---
- name: Install the driver
  ansible.builtin.include_role:
    name: gpufleet.nvidia.driver

- name: Bring up the rest
  when: driver_result.has_gpu
  block:
    - name: Bring up the fabric
      ansible.builtin.include_role:
        name: gpufleet.nvidia.fabric_manager

    - name: Apply the MIG layout
      ansible.builtin.include_role:
        name: gpufleet.nvidia.mig
      when: mig_config | default('') | length > 0 or mig_state | default('') == 'absent'

    - name: Give containers the GPUs
      ansible.builtin.include_role:
        name: gpufleet.nvidia.container_toolkit
      when: hosts_container_toolkit | default(true) | bool

    - name: See that CUDA works
      ansible.builtin.include_role:
        name: gpufleet.nvidia.sentinel
