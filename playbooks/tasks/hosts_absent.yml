---
# The driver goes first, since it is the one that refuses while the GPUs are in use.
- name: Remove the driver and all that was built on it
  ansible.builtin.include_role:
    name: gpufleet.nvidia.{{ __hosts_role }}
  vars:
    container_toolkit_state: absent
    mig_state: absent
    sentinel_state: absent
  loop: [driver, container_toolkit, mig, sentinel]
  loop_control:
    loop_var: __hosts_role
  when: __hosts_role != 'container_toolkit' or hosts_container_toolkit | default(true) | bool
