---
- name: Upgrade
  block:
    - name: Install the driver that was checked
      ansible.builtin.import_tasks: upgrade_driver.yml
      vars:
        __driver_instead: "{{ __upgrade_plan.version }}"

    - name: Put the host back to work
      ansible.builtin.import_tasks: upgrade_return.yml
  rescue:
    - name: Keep the cause
      ansible.builtin.set_fact:
        __upgrade_failure: &cause "{{ ansible_failed_result.msg | default(ansible_failed_task.name) }}"

    - name: Leave the host working if that can be done
      block:
        - name: See which driver it has
          gpufleet.nvidia.gpu_facts:

        - name: Choose the way
          ansible.builtin.set_fact:
            __upgrade_way: >-
              {{ ('stuck' if __upgrade_is_unfinished else 'untouched') if __upgrade_drain_result is failed
                 else 'stuck' if not __upgrade_note.previous
                 else 'kept' if __upgrade_has.loaded == __upgrade_note.previous and not __upgrade_has.mismatch
                 else 'back' if __upgrade_options.rollback else 'stuck' }}
          vars:
            __upgrade_has: "{{ ansible_facts.nvidia.driver }}"

        - name: Install the earlier driver again
          ansible.builtin.include_tasks: upgrade_driver.yml
          vars:
            __driver_instead: "{{ __upgrade_note.previous }}"
          when: __upgrade_way == 'back'

        - name: See that CUDA still works
          ansible.builtin.include_role:
            name: gpufleet.nvidia.sentinel
          when: __upgrade_way == 'kept'

        - name: Put the host back to work after all
          ansible.builtin.include_tasks: upgrade_return.yml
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

- name: Publish
  ansible.builtin.import_tasks: publish_host.yml

- name: End this host's turn
  ansible.builtin.set_fact:
    __upgrade_is_done: true
