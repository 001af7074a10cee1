---
- name: Start the NVLink fabric
  gpufleet.nvidia._host_role:
    role: fabric_manager
    settings: "{{ __fabric_manager_settings }}"
  register: fabric_manager_result

- name: Print the summary
  ansible.builtin.debug:
    msg: "{{ fabric_manager_result.summary }}"
