---
- name: Look at the host once more
  ansible.builtin.import_tasks: report.yml

- name: Take the step that the rollout has ordered
  when: __rollout_order.step | length > 0
  block:
    - name: Take the step
      ansible.builtin.include_tasks: "{{ __playbook_tasks }}/rollout/steps/{{ __rollout_order.step }}.yml"
  rescue:
    # The message is stored in the cluster or on the hosts. The output of the user's own tasks may hold a secret.
    - name: Report the failure
      gpufleet.nvidia._host_report:
        outcome:
          status: failed
          message: "{{ __rollout_pointer if __rollout_is_private else ansible_failed_result.msg | default(__rollout_pointer) }}"
      vars:
        # An include that fails sets no ansible_failed_task.
        __rollout_task: "{{ ansible_failed_task | default({'action': 'include'}) }}"
        __rollout_is_private: "{{ __rollout_order.step == 'tasks' or __rollout_task.no_log | default(false) }}"
        __rollout_pointer: see the error of its task "{{ __rollout_task.name | default(__rollout_task.action, true) }}".
      become: "{{ true if __rollout_needs_root else omit }}"
