---
# A rollback drains the node again, because the operands may have restarted before the validator failed.
- name: Drain the node
  gpufleet.nvidia.gpu_node:
    kubeconfig: "{{ operands_kubeconfig | default(omit, true) }}"
    context: "{{ operands_context | default(omit, true) }}"
    name: "{{ __upgrade_node }}"
    state: drained
    holder: upgrade
    wait_timeout: "{{ __upgrade_options.wait_timeout }}"
  delegate_to: localhost
  become: false
  register: __upgrade_drain_result
  when: __upgrade_must_drain

- name: Install the driver
  ansible.builtin.include_role:
    name: gpufleet.nvidia.driver

- name: Start the NVLink fabric
  ansible.builtin.include_role:
    name: gpufleet.nvidia.fabric_manager

- name: Verify that CUDA works
  ansible.builtin.include_role:
    name: gpufleet.nvidia.sentinel
