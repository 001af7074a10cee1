---
- name: Say whether CUDA works, and keep that true
  gpufleet.nvidia._host_role:
    role: sentinel
    settings: "{{ __sentinel_settings }}"
  register: sentinel_result

- name: Summarise
  ansible.builtin.debug:
    msg: "{{ sentinel_result.summary }}"
