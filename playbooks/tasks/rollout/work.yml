---
- name: Look at the host once more
  ansible.builtin.import_tasks: "{{ __playbook_tasks }}/rollout/report.yml"

- name: Take the step that the rollout has ordered
  when: __rollout_order.step | length > 0
  vars:
    __is_rollout_step: true
  block:
    - name: Take the step
      ansible.builtin.include_tasks: "{{ __playbook_tasks }}/rollout/steps/{{ __rollout_order.step }}.yml"
  rescue:
    - name: Report the failure
      gpufleet.nvidia._host_report:
        outcome: {status: failed}
      become: "{{ true if __rollout_needs_root else omit }}"
