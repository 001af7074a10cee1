---
- name: Look at the host once more
  ansible.builtin.import_tasks: report.yml

- name: Take the step that the rollout has ordered
  when: __rollout_order.step | length > 0
  block:
    - name: Take the step
      ansible.builtin.include_tasks: steps/{{ __rollout_order.step }}.yml
  rescue:
    # The message is stored in the cluster or on the hosts. The output of the user's own tasks may hold a secret.
    - name: Report the failure
      gpufleet.nvidia._host_report:
        outcome:
          status: failed
          message: >-
            {{ 'see the error of its task ' ~ ansible_failed_task.name | default(ansible_failed_task.action, true) | to_json(ensure_ascii=false) ~ '.'
               if __rollout_order.step == 'tasks' or ansible_failed_task.no_log else ansible_failed_result.msg | default(ansible_failed_task.name) }}
      become: "{{ true if __rollout_needs_root else omit }}"
