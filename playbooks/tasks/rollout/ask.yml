---
- name: Ask the rollout what the hosts have to do
  gpufleet.nvidia._host_rollout:
    kubeconfig: "{{ operands_kubeconfig | default(omit, true) }}"
    context: "{{ operands_context | default(omit, true) }}"
    action: "{{ __rollout_action }}"
    work: "{{ __rollout_work }}"
    serial: "{{ omit if upgrade_serial | default('') in ['', none] else upgrade_serial }}"
    health_checks: "{{ omit if upgrade_health_checks | default('') in ['', none] else upgrade_health_checks }}"
    wait_timeout: "{{ upgrade_wait_timeout | default(omit, true) }}"
    canary: "{{ __upgrade_canary | reject('in', __rollout_other_hosts) | list if 'canary' in __upgrade_rollout else omit }}"
    order: "{{ __upgrade_order | reject('in', __rollout_other_hosts) | list if 'order' in __upgrade_rollout else omit }}"
    node_selector: "{{ __upgrade_rollout.node_selector | default(omit) }}"
    topology_key: "{{ __upgrade_rollout.topology_key | default(omit) }}"
    rollback: "{{ __upgrade_rollout.rollback | default(omit) }}"
    waves: "{{ __upgrade_rollout.waves | default(omit) }}"
    soak: "{{ __upgrade_rollout.soak | default(omit) }}"
    max_failures: "{{ __upgrade_rollout.max_failures | default(omit) }}"
    windows: "{{ __upgrade_rollout.windows | default(omit) }}"
    freezes: "{{ __upgrade_rollout.freezes | default(omit) }}"
    state: "{{ __upgrade_rollout.state | default(omit) }}"
    plan: "{{ __upgrade_rollout.plan | default(omit) }}"
  vars:
    __rollout_other_hosts: "{{ __upgrade_host.named_hosts | default([]) | difference(ansible_play_hosts_all) }}"
  run_once: true  # noqa: run-once[task]
  register: __rollout
