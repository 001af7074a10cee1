---
- name: Return the node to service
  gpufleet.nvidia.gpu_node:
    kubeconfig: "{{ operands_kubeconfig | default(omit, true) }}"
    context: "{{ operands_context | default(omit, true) }}"
    name: "{{ __upgrade_node }}"
    state: serving
  delegate_to: localhost
  become: false
  when: __upgrade_must_drain and not __upgrade_was_drained

- name: Remove the marker file
  ansible.builtin.file:
    path: "{{ __upgrade_marker_path }}"
    state: absent
