---
- name: Install the driver
  ansible.builtin.import_role:
    name: gpufleet.nvidia.driver
  tags: driver

- name: Finish a host that has no GPU
  ansible.builtin.include_tasks: "{{ __playbook_tasks }}/hosts_end.yml"
  when: not driver_result.has_gpu | default(true)
  tags: always

- name: Start the NVLink fabric
  ansible.builtin.import_role:
    name: gpufleet.nvidia.fabric_manager
  tags: fabric_manager

- name: Apply the MIG layout
  ansible.builtin.import_role:
    name: gpufleet.nvidia.mig
  when: mig_config | default('', true) | length > 0 or mig_state == 'absent'
  tags: mig

- name: Configure the NVIDIA Container Toolkit
  ansible.builtin.import_role:
    name: gpufleet.nvidia.container_toolkit
  when: __hosts_wants_toolkit
  tags: container_toolkit

- name: Install DCGM
  ansible.builtin.import_role:
    name: gpufleet.nvidia.dcgm
  when: __hosts_wants_dcgm
  tags: dcgm

- name: Verify that CUDA works
  ansible.builtin.import_role:
    name: gpufleet.nvidia.sentinel
  tags: sentinel

- name: Warn about an unfinished upgrade
  ansible.builtin.debug:
    msg: An upgrade of this host was not finished, so its node may still be drained. Run gpufleet.nvidia.upgrade.
  when: driver_result.is_in_upgrade | default(false)
  tags: always
