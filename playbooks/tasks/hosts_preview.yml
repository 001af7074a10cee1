---
- name: Fail the preview if the real run would be refused
  ansible.builtin.fail:
    msg: "The real run would be refused. {{ __hosts_refusals | join('\n') }}"
  vars:
    __hosts_refusals: >-
      {{ [driver_result, fabric_manager_result, mig_result, container_toolkit_result, dcgm_result, sentinel_result]
         | select('defined') | map(attribute='consent_refusals', default=[]) | flatten | unique }}
  when: ansible_check_mode and __hosts_refusals | length > 0
