---
# These tell the tasks in tasks/rollout what the upgrade playbook does on hosts.
__rollout_playbook: upgrade
__rollout_action: HostDriver
__rollout_group: gpufleet_upgraded
__rollout_work:
  only_sets_state: "{{ upgrade_state | default('') in ['paused', 'aborted'] }}"
__rollout_needs_root: true
# A preview goes on to the driver pods, and fails at its end.
__rollout_fails_later: "{{ ansible_check_mode }}"
__rollout_allows_disruption: >-
  {{ hosts_allow_disruption | default('') if driver_allow_disruption | default('') in ['', none] else driver_allow_disruption }}
