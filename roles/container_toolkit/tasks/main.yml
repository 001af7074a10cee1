---
- name: Give containers the GPUs
  gpufleet.nvidia._host_role:
    role: container_toolkit
    settings: "{{ __container_toolkit_settings }}"
  register: container_toolkit_result

- name: Summarise
  ansible.builtin.debug:
    msg: "{{ container_toolkit_result.summary }}"
