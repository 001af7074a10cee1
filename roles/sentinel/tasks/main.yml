---
- name: Configure the sentinel, which reports whether CUDA works
  gpufleet.nvidia._host_role:
    role: sentinel
    settings: "{{ __sentinel_settings }}"
  register: sentinel_result

- name: Print the summary
  ansible.builtin.debug:
    msg: "{{ sentinel_result.summary }}"
