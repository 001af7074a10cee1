---
- name: Configure the NVIDIA Container Toolkit
  gpufleet.nvidia._host_role:
    role: container_toolkit
    settings: "{{ __container_toolkit_settings }}"
  register: container_toolkit_result

- name: Print the summary
  ansible.builtin.debug:
    msg: "{{ container_toolkit_result.summary }}"
