---
- name: Upgrade the drivers that have autoUpgrade on
  gpufleet.nvidia.driver_upgrade:
    only_auto: true
    max_unready: "{{ __operands_max_unready }}"
    wait: "{{ __operands_wait }}"
    wait_timeout: "{{ __operands_timeout }}"
  vars:
    __cluster_choice: "{{ __operands_cluster }}"
  register: __operands_upgrade
  failed_when: false

- name: Wait until the GPU nodes are ready
  gpufleet.nvidia._operands:
    state: reconciled
    stored_specs: "{{ operands_result.stored_specs }}"
    max_unready: "{{ __operands_max_unready }}"
    unready_baseline: "{{ operands_result.unready_baseline }}"
    strict: "{{ __operands_strict }}"
    force: "{{ operands_force | default(false, true) }}"
    wait: "{{ __operands_wait }}"
    wait_timeout: "{{ __operands_timeout }}"
  vars:
    __cluster_choice: "{{ __operands_cluster }}"
  register: __operands_final_reconcile
  failed_when: false
  when: __operands_upgrade.msg is undefined

- name: Report the outcome of all three tasks
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/report.yml"
  vars:
    __operands_results: ["{{ operands_result }}", "{{ __operands_upgrade }}", "{{ __operands_final_reconcile }}"]
