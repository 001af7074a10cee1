---
- name: Record the result
  gpufleet.nvidia._role_report:
    plan: "{{ __container_toolkit_plan }}"
  register: container_toolkit_result
