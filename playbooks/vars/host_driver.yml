---
# These tell the tasks in tasks/rollout what the upgrade playbook does on hosts.
__rollout_playbook: upgrade
__rollout_action: HostDriver
__rollout_group: gpufleet_checked
__rollout_work:
  only_sets_state: "{{ upgrade_state | default('') in ['paused', 'aborted'] }}"
__rollout_needs_root: true
# A preview goes on to the driver pods, and fails at its end.
__rollout_fails_later: "{{ ansible_check_mode }}"
