---
- name: Upgrade
  block:
    - name: Drain the node
      gpufleet.nvidia.gpu_node:
        name: "{{ __upgrade_node }}"
        state: drained
        wait_timeout: "{{ upgrade_wait_timeout | default(86400, true) }}"
      delegate_to: localhost
      become: false
      when: __upgrade_drains

    - name: Install the driver that was checked
      ansible.builtin.import_tasks: upgrade_driver.yml
      vars:
        __driver_instead: "{{ __upgrade_plan.version }}"
  rescue:
    - name: Keep the cause
      ansible.builtin.set_fact:
        __upgrade_failure: &cause "{{ ansible_failed_result.msg | default(ansible_failed_task.name) }}"

    - name: Go back to the earlier driver
      block:
        - name: See whether it is still there
          ansible.builtin.include_role:
            name: gpufleet.nvidia.driver
            tasks_from: preflight
          vars: &earlier
            __driver_instead: "{{ __upgrade_note.previous }}"

        - name: Say how the host is
          ansible.builtin.set_fact:
            __upgrade_way: >-
              {{ 'stuck' if not __upgrade_note.previous else 'kept' if not driver_result.disrupts
                 else 'back' if upgrade_rollback | default(rollback) | default(false, true) | bool else 'stuck' }}

        - name: Install it again, or check it
          ansible.builtin.include_tasks: upgrade_driver.yml
          vars: *earlier
          when: __upgrade_way != 'stuck'

        - name: Add that to the cause
          ansible.builtin.set_fact:
            __upgrade_failure: "{{ __upgrade_failure }}\n{{ __upgrade_endings[__upgrade_way] }}"
      rescue:
        - name: Add why that failed too
          ansible.builtin.set_fact:
            __upgrade_failure: |-
              {{ __upgrade_failure }}
              Going back to driver {{ __upgrade_note.previous }} failed too: {{ __upgrade_cause }}
              {{ __upgrade_endings.lost }}
          vars:
            __upgrade_cause: *cause

- name: End this host's turn
  ansible.builtin.set_fact:
    __upgrade_is_done: true
