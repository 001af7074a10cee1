---
- name: Print the summary of the reconcile
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/summary.yml"

- name: Upgrade drivers and wait
  when: operands_result.conditions | length > 0 and not (ansible_check_mode or __operands_state in ['absent', 'released'])
  vars:
    __cluster_choice: "{{ __operands_cluster }}"
  block:
    - name: Upgrade the drivers that have autoUpgrade on
      gpufleet.nvidia.driver_upgrade:
        only_auto: true
        max_unready: "{{ __operands_max_unready }}"
        wait: "{{ __operands_wait }}"
        wait_timeout: "{{ __operands_timeout }}"
      register: __operands_upgrade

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
      register: __operands_final_reconcile

    - name: Print the summary of the upgrade and the wait
      ansible.builtin.debug:
        msg: >-
          {{ (__operands_upgrade.summary if __operands_upgrade.changed or __operands_upgrade.conditions else [])
             + (__operands_final_reconcile.summary if __operands_final_reconcile.changed else __operands_final_reconcile.reasons)
             + (['ready'] if __operands_final_reconcile.ready else []) }}

    # This task must come last, because it changes the condition of this block.
    - name: Merge the results into operands_result
      ansible.builtin.set_fact:
        operands_result: "{{ operands_result | combine(__operands_outcome) }}"
      vars:
        __operands_outcome:
          ready: "{{ __operands_final_reconcile.ready }}"
          reasons: "{{ __operands_final_reconcile.reasons }}"
          conditions: "{{ __operands_final_reconcile.conditions | default([]) }}"
          changed: "{{ operands_result.changed or __operands_upgrade.changed or __operands_final_reconcile.changed }}"
          changes: "{{ operands_result.changes + __operands_upgrade.changes + __operands_final_reconcile.changes }}"
