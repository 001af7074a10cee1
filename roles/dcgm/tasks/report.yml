---
- name: Record the result
  gpufleet.nvidia._role_report:
    plan: "{{ __dcgm_plan }}"
  register: dcgm_result
