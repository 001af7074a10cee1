---
- name: Publish the host's outcome
  ansible.builtin.set_stats:
    data:
      gpufleet_hosts: "{{ {inventory_hostname: __publish_outcome} }}"
  vars:
    __publish_role_results: >-
      {{ [driver_result, fabric_manager_result, mig_result,
          container_toolkit_result, dcgm_result, sentinel_result] | select('defined') | reject('skipped') | list }}
    __publish_failures: "{{ [__hosts_failure] | select('defined') | list }}"
    __publish_outcome:
      preview: "{{ ansible_check_mode }}"
      failed: "{{ __publish_failures | length > 0 }}"
      driver: "{{ driver_result.version | default('') }}"
      reasons: "{{ __publish_failures }}"
      summary: "{{ __publish_role_results | map(attribute='summary', default=[]) | flatten }}"
