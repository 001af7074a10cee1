---
- name: Record the result
  gpufleet.nvidia._role_report:
    plan: "{{ __driver_plan }}"
  register: driver_result
