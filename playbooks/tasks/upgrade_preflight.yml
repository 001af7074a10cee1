---
- name: Validate the variables
  gpufleet.nvidia._host_role:
    only_read: [upgrade, hosts, driver, fabric_manager, sentinel]
  register: __upgrade_options

- name: Refuse the options that do not apply to host upgrades
  ansible.builtin.fail:
    msg: >-
      {{ __upgrade_pod_variables | join(', ') or 'driver_state=absent' }} does not apply to an upgrade of the hosts' own
      drivers. Choose hosts with --limit or hosts_pattern, and remove drivers with gpufleet.nvidia.hosts. Nothing was changed.
  vars:
    __upgrade_pod_variables: >-
      {{ __upgrade_rollout | reject('in', ['canary', 'order', 'rollback']) | map('regex_replace', '^', 'upgrade_')
         + __upgrade_file_variables }}
  when: __upgrade_pod_variables | length > 0 or driver_state | default('') == 'absent'

- name: Refuse a canary that is not among the hosts
  ansible.builtin.fail:
    msg: "There is no host {{ __upgrade_unknown_hosts | join(', ') }} in this run. Nothing was changed."
  vars:
    __upgrade_unknown_hosts: "{{ (__upgrade_canary + __upgrade_order) | reject('in', ansible_play_hosts_all) }}"
  when: __upgrade_unknown_hosts | length > 0

- name: Run the driver role's preflight checks
  ansible.builtin.include_role:
    name: gpufleet.nvidia.driver
    tasks_from: preflight

- name: Read the marker file of an unfinished upgrade
  ansible.builtin.slurp:
    src: "{{ __upgrade_marker_path }}"
  register: __upgrade_marker_file
  failed_when: false

- name: Record the plan
  ansible.builtin.set_fact:
    __upgrade_plan: "{{ driver_result }}"
    __upgrade_is_node: >-
      {{ driver_result.has_gpu and (driver_result.has_kubelet if __upgrade_options.drain is none else __upgrade_options.drain) }}

- name: Preview the drain of the node that upgrade_node_name names
  gpufleet.nvidia.gpu_node:
    kubeconfig: "{{ operands_kubeconfig | default(omit, true) }}"
    context: "{{ operands_context | default(omit, true) }}"
    name: "{{ __upgrade_node }}"
    state: drained
  delegate_to: localhost
  become: false
  check_mode: true
  diff: false
  changed_when: false
  register: __upgrade_drain_preview
  when: __upgrade_must_drain

- name: Record the driver version for a rollback
  ansible.builtin.set_fact:
    __upgrade_marker:
      format: 1
      # If the host is ready, somebody has fixed it since an earlier run, and that run's marker is out of date.
      previous: "{{ (__upgrade_plan if __upgrade_plan.was_ready | default(true) else __upgrade_earlier_marker).previous | default('') }}"
    __upgrade_was_drained: "{{ __upgrade_drain_preview.has_slot | default(false) and __upgrade_drain_preview.holder != 'upgrade' }}"
  vars:
    __upgrade_earlier_marker: "{{ __upgrade_marker_file.content | b64decode | from_json if __upgrade_is_unfinished else __upgrade_plan }}"

# A preview continues after a refusal, and fails at its end.
- name: Record the refusals that a drain cannot resolve
  ansible.builtin.set_fact:
    __upgrade_failure: "{{ __upgrade_refusals | join('\n') }} Nothing was changed."
  vars:
    __upgrade_refusals: >-
      {{ (__upgrade_drain_preview.refusals | default({})).items() | map('join', ': ') if __upgrade_must_drain
         else __upgrade_plan.consent_refusals }}
  when: __upgrade_refusals | length > 0

- name: Refuse the upgrade
  ansible.builtin.fail:
    msg: "{{ __upgrade_failure }}"
  when: __upgrade_failure is defined and not ansible_check_mode

- name: Print the plan
  ansible.builtin.debug:
    msg: >-
      {{ (['would finish the upgrade that an earlier run began'] if __upgrade_is_unfinished else [])
         + __upgrade_drain_preview.summary | default([]) + __upgrade_plan.summary
         + (['Consent is needed only for processes that the drain does not stop.'] if __upgrade_may_need_consent else [])
         + (['The sentinel does not report Ready. Run gpufleet.nvidia.hosts to see why.'] if __upgrade_is_unready_and_skipped else []) }}
  vars:
    __upgrade_may_need_consent: "{{ __upgrade_must_drain and __upgrade_plan.needs_consent }}"
    __upgrade_is_unready_and_skipped: >-
      {{ not (__upgrade_plan.pending or __upgrade_is_unfinished or __upgrade_plan.was_ready | default(true)) }}

- name: Publish the plan
  ansible.builtin.import_tasks: publish_host.yml

- name: Add the hosts to groups, in the order of the upgrade
  ansible.builtin.add_host:
    name: "{{ item }}"
    groups: >-
      {{ ['gpufleet_checked'] + (['gpufleet_nodes'] if hostvars[item].__upgrade_is_node else [])
         + ([] if ansible_check_mode else __upgrade_work_groups) }}
  vars:
    __upgrade_work_groups: >-
      {{ ['gpufleet_unfinished'] if 'content' in hostvars[item].__upgrade_marker_file else __upgrade_pending_groups }}
    __upgrade_pending_groups: "{{ ['gpufleet_pending'] if hostvars[item].__upgrade_plan.pending else [] }}"
  loop: "{{ (__upgrade_canary + __upgrade_order + ansible_play_hosts) | unique }}"
  when: "'__upgrade_plan' in hostvars[item]"
  changed_when: false
