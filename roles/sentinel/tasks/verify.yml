---
- name: Wait until CUDA works, and the sentinel says Ready
  gpufleet.nvidia.wait_for_gpus:
    until: cuda
    wait_timeout: "{{ __sentinel_settings.timeout }}"
  register: __sentinel_check
  when: __sentinel_plan.wait | default(false)

- name: Record the result
  gpufleet.nvidia._role_report:
    plan: "{{ __sentinel_plan }}"
    status: "{{ __sentinel_check.status | default('') }}"
  register: sentinel_result
