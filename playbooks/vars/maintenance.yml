---
# These tell the tasks in tasks/rollout what the maintain playbook does.
__rollout_playbook: maintain
__rollout_action: Maintenance
__rollout_group: gpufleet_maintained
__rollout_work: "{{ __maintain.work }}"
# Slurm takes a drain only from root. Without a scheduler, root keeps the progress if the work needs root anyway.
__rollout_needs_root: >-
  {{ __maintain_host.scheduler | default('') == 'slurm' or upgrade_health_checks | default('', true) | length > 0
     or (__maintain_host.scheduler | default('') == 'none' and (__rollout_work.reboot or __rollout_work.mig_config is not none))
     or __maintain_host.maintenance_path | default('') is match('/var/lib/gpufleet-') }}
__rollout_allows_disruption: "{{ hosts_allow_disruption | default('') }}"
__maintain_plans_mig: "{{ __maintain_host.inspection.has_driver | default(false) and not __rollout_work.only_sets_state }}"
