---
# These tell the tasks in tasks/rollout what the maintain playbook does.
__run_has_summary: true
__rollout_playbook: maintain
__rollout_action: Maintenance
__rollout_group: gpufleet_maintained
__rollout_work: "{{ __maintain.work }}"
__rollout_needs_root: "{{ __maintain_host.needs_root | default(false) }}"
__rollout_consent_prefix: hosts
__rollout_fails_later: false
__rollout_is_told_later: false
