---
- name: Wait until CUDA works, and the sentinel says Ready
  gpufleet.nvidia.wait_for_gpus:
    until: cuda
    wait_timeout: "{{ __sentinel_settings.timeout }}"
  register: __sentinel_check
  when: __sentinel_plan.wait | default(false)

- name: Record the result
  ansible.builtin.set_fact:
    sentinel_result: "{{ __sentinel_plan | gpufleet.nvidia._role_result(status=__sentinel_check.status | default('')) }}"

- name: Print the summary
  ansible.builtin.debug:
    msg: "{{ sentinel_result.summary }}"
  changed_when: sentinel_result.pending
