---
- name: Record the result
  gpufleet.nvidia._role_report:
    plan: "{{ __mig_plan }}"
  register: mig_result
