---
- name: Upgrade the host, and recover it after a failure
  block:
    - name: Install the driver version that the preflight chose
      ansible.builtin.import_tasks: upgrade_driver.yml
      vars:
        __driver_version_override: "{{ __upgrade_plan.version }}"

    - name: Return the host to service
      ansible.builtin.import_tasks: upgrade_return_to_service.yml
  rescue:
    - name: Record the error
      ansible.builtin.set_fact:
        __upgrade_failure: &error "{{ ansible_failed_result.msg | default(ansible_failed_task.name) }}"

    - name: Recover the host if possible
      block:
        - name: Read the loaded driver version
          gpufleet.nvidia.gpu_facts:

        - name: Choose the recovery action
          ansible.builtin.set_fact:
            __upgrade_recovery: |-
              {% if __upgrade_drain_result is failed and not __upgrade_is_unfinished %}untouched
              {%- elif __upgrade_drain_result is failed or not __upgrade_marker.previous %}manual
              {%- elif __upgrade_current_driver.loaded == __upgrade_marker.previous and not __upgrade_current_driver.mismatch %}keep_driver
              {%- elif __upgrade_options.rollback %}roll_back
              {%- else %}manual{% endif %}
          vars:
            __upgrade_current_driver: "{{ ansible_facts.nvidia.driver }}"

        - name: Roll back to the previous driver
          ansible.builtin.include_tasks: upgrade_driver.yml
          vars:
            __driver_version_override: "{{ __upgrade_marker.previous }}"
          when: __upgrade_recovery == 'roll_back'

        - name: Verify that CUDA still works
          ansible.builtin.include_role:
            name: gpufleet.nvidia.sentinel
          when: __upgrade_recovery == 'keep_driver'

        - name: Return the recovered host to service
          ansible.builtin.include_tasks: upgrade_return_to_service.yml
          when: __upgrade_recovery != 'manual'

        - name: Add the result of the recovery to the error
          ansible.builtin.set_fact:
            __upgrade_failure: "{{ __upgrade_failure }}\n{{ __upgrade_recovery_messages[__upgrade_recovery] }}"
      rescue:
        - name: Add the failure of the recovery to the error
          ansible.builtin.set_fact:
            __upgrade_failure: |-
              {{ __upgrade_failure }}
              Restoring service with driver {{ __upgrade_marker.previous }} failed too: {{ __upgrade_recovery_failure }}
              {{ __upgrade_recovery_messages.recovery_failed }}
          vars:
            __upgrade_recovery_failure: *error

- name: Publish the outcome
  ansible.builtin.import_tasks: publish_host.yml

- name: Mark the host as done
  ansible.builtin.set_fact:
    __upgrade_is_done: true
