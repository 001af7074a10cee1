---
- name: Print the summary of the rollout
  ansible.builtin.debug:
    msg: "{{ __rollout.summary }}"
  run_once: true  # noqa: run-once[task]

- name: Write the plan and its page
  ansible.builtin.include_tasks:
    file: "{{ __playbook_tasks }}/write_plan.yml"
    apply: {delegate_to: localhost, become: false, run_once: true}
  vars:
    __upgrade_preview: "{{ __rollout }}"
  run_once: true  # noqa: run-once[task]
  when: __upgrade_file_variables | length > 0 and __rollout.plan is defined

- name: Publish the outcome of each host
  ansible.builtin.import_tasks: ../publish_host.yml

- name: Publish the failures, also those of hosts that have left the play
  ansible.builtin.set_stats:
    data:
      gpufleet_hosts: "{{ __rollout.failed_hosts }}"
  run_once: true  # noqa: run-once[task]

- name: Publish the outcome of the rollout
  ansible.builtin.import_tasks: ../publish.yml
  vars:
    __publish_name: "{{ __rollout_playbook }}"
    __publish_results: "{{ [__rollout | combine({'failed': __rollout.failure | length > 0})] }}"
  run_once: true  # noqa: run-once[task]

- name: Fail if the rollout has failed
  ansible.builtin.include_tasks: "{{ __playbook_tasks }}/rollout/fail.yml"
  when: __rollout.failure | length > 0 and not __rollout_fails_later | default(false)
