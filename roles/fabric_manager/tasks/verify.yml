---
- name: Wait until every GPU has joined the fabric
  gpufleet.nvidia.wait_for_gpus:
    until: fabric
    wait_timeout: "{{ __fabric_manager_settings.timeout }}"
  register: __fabric_manager_check
  when: __fabric_manager_plan.wait | default(false)

- name: Record the result
  gpufleet.nvidia._role_report:
    plan: "{{ __fabric_manager_plan }}"
    status: "{{ __fabric_manager_check.status | default('') }}"
  register: fabric_manager_result
