---
- name: Check the variables
  gpufleet.nvidia._host_role:
    only_read: [upgrade, hosts, driver, fabric_manager, sentinel]
  register: __upgrade_options

- name: Refuse what would not be kept for hosts
  ansible.builtin.fail:
    msg: >-
      upgrade_node_selector and upgrade_topology_key are for driver pods, and driver_state=absent is for
      gpufleet.nvidia.hosts. Choose hosts with --limit or hosts_pattern. Nothing was changed.
  when: >-
    (upgrade_node_selector | default('', true) or upgrade_topology_key | default('', true)) | length > 0
    or driver_state | default('') == 'absent'

- name: Refuse a canary that is not among the hosts
  ansible.builtin.fail:
    msg: "There is no host {{ __upgrade_strangers | join(', ') }} in this run. Nothing was changed."
  vars:
    __upgrade_strangers: "{{ (__upgrade_canary + __upgrade_order) | reject('in', ansible_play_hosts_all) }}"
  when: __upgrade_strangers | length > 0

- name: Check all that could stand in the way
  ansible.builtin.include_role:
    name: gpufleet.nvidia.driver
    tasks_from: preflight

- name: Look for an upgrade that was not finished
  ansible.builtin.slurp:
    src: "{{ __upgrade_note_path }}"
  register: __upgrade_found
  failed_when: false

- name: Keep the plan
  ansible.builtin.set_fact:
    __upgrade_plan: "{{ driver_result }}"
    __upgrade_is_node: >-
      {{ driver_result.has_gpu and (driver_result.has_kubelet if __upgrade_options.drain is none else __upgrade_options.drain) }}

- name: See what it takes to drain the node that upgrade_node_name names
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

- name: Remember what to go back to
  ansible.builtin.set_fact:
    __upgrade_note:
      format: 1
      # A host that works has been mended since an earlier run left its note.
      previous: "{{ (__upgrade_plan if __upgrade_plan.was_ready | default(true) else __upgrade_earlier).previous | default('') }}"
    __upgrade_was_drained: "{{ __upgrade_drain_preview.has_slot | default(false) and __upgrade_drain_preview.holder != 'upgrade' }}"
  vars:
    __upgrade_earlier: "{{ __upgrade_found.content | b64decode | from_json if __upgrade_is_unfinished else __upgrade_plan }}"

# A preview goes on, and fails at its end.
- name: Note what no drain will make possible
  ansible.builtin.set_fact:
    __upgrade_failure: "{{ __upgrade_refusals | join('\n') }} Nothing was changed."
  vars:
    __upgrade_refusals: >-
      {{ (__upgrade_drain_preview.refusals | default({})).items() | map('join', ': ') if __upgrade_must_drain
         else __upgrade_plan.summary | select('match', 'Not without consent') }}
  when: __upgrade_refusals | length > 0

- name: Refuse it now
  ansible.builtin.fail:
    msg: "{{ __upgrade_failure }}"
  when: __upgrade_failure is defined and not ansible_check_mode

- name: Say what is to come
  ansible.builtin.debug:
    msg: >-
      {{ ['would finish the upgrade that an earlier run began'] * __upgrade_is_unfinished
         + __upgrade_drain_preview.summary | default([]) + __upgrade_plan.summary
         + ['Consent is needed only for what the drain does not stop.'] * (__upgrade_must_drain and __upgrade_plan.needs_consent)
         + ['Its sentinel does not say Ready. Run gpufleet.nvidia.hosts to see why.'] * __upgrade_is_passed_over }}
  vars:
    __upgrade_is_passed_over: >-
      {{ not (__upgrade_plan.pending or __upgrade_is_unfinished or __upgrade_plan.was_ready | default(true)) }}

- name: Publish what is to come
  ansible.builtin.import_tasks: publish_host.yml

- name: Line the hosts up
  ansible.builtin.add_host:
    name: "{{ item }}"
    groups: >-
      {{ ['gpufleet_checked'] + ['gpufleet_nodes'] * hostvars[item].__upgrade_is_node
         + ([] if ansible_check_mode
            else ['gpufleet_unfinished'] if 'content' in hostvars[item].__upgrade_found
            else ['gpufleet_due'] * hostvars[item].__upgrade_plan.pending) }}
  loop: "{{ (__upgrade_canary + __upgrade_order + ansible_play_hosts) | unique }}"
  when: "'__upgrade_plan' in hostvars[item]"
  changed_when: false
