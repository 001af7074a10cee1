---
- name: Wait until every GPU has joined the fabric
  gpufleet.nvidia.wait_for_gpus:
    until: fabric
    wait_timeout: "{{ __fabric_manager_settings.timeout }}"
  register: __fabric_manager_check
  when: __fabric_manager_plan.wait | default(false)

- name: Record the result
  ansible.builtin.set_fact:
    fabric_manager_result: >-
      {{ __fabric_manager_plan | gpufleet.nvidia._role_result(status=__fabric_manager_check.status | default('')) }}

- name: Print the summary
  ansible.builtin.debug:
    msg: "{{ fabric_manager_result.summary }}"
  changed_when: fabric_manager_result.pending
