---
# These tell the tasks in tasks/rollout what the upgrade playbook does on hosts.
__run_has_summary: true
__rollout_playbook: upgrade
__rollout_action: HostDriver
__rollout_group: gpufleet_upgraded
__rollout_work: "{{ __upgrade_host.work }}"
__rollout_needs_root: true
__rollout_consent_prefix: driver
# A preview goes on to the driver pods, and fails at its end.
__rollout_fails_later: "{{ ansible_check_mode }}"
# The play for the driver pods prints the one summary of such a run.
__rollout_is_told_later: "{{ __upgrade_has_cluster and 'localhost' in ansible_limit | default('localhost') }}"
