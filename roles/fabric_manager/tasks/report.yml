---
- name: Record the result
  gpufleet.nvidia._role_report:
    plan: "{{ __fabric_manager_plan }}"
  register: fabric_manager_result
