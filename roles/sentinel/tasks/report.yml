---
- name: Record the result
  gpufleet.nvidia._role_report:
    plan: "{{ __sentinel_plan }}"
  register: sentinel_result
