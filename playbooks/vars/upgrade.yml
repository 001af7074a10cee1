---
# Both variables take a list, or a string with names between commas or line breaks.
__upgrade_canary: "{{ [upgrade_canary | default([], true)] | flatten | join(',') | regex_findall('[^,\\s]+') }}"
__upgrade_order: "{{ [upgrade_order | default([], true)] | flatten | join(',') | regex_findall('[^,\\s]+') }}"
__upgrade_rollout_variables:
  node_selector: "{{ upgrade_node_selector | default('', true) }}"
  canary: "{{ '' if upgrade_canary | default('') in ['', none] else __upgrade_canary | reject('in', __upgrade_hosts) }}"
  order: "{{ '' if upgrade_order | default('') in ['', none] else __upgrade_order | reject('in', __upgrade_hosts) }}"
  topology_key: "{{ upgrade_topology_key | default('') }}"
  rollback: "{{ upgrade_rollback | default('') }}"
  waves: "{{ upgrade_waves | default('') }}"
  soak: "{{ upgrade_soak | default('') }}"
  max_failures: "{{ upgrade_max_failures | default('') }}"
  windows: "{{ upgrade_windows | default('') }}"
  freezes: "{{ upgrade_freezes | default('') }}"
  state: "{{ upgrade_state | default('') }}"
  plan: "{{ upgrade_plan | default('') }}"
# A survey's unanswered question arrives as an empty string, which counts as unset. False, 0 and [] are values.
__upgrade_rollout: "{{ __upgrade_rollout_variables | dict2items | rejectattr('value', 'in', ['', none]) | items2dict }}"
# A pause or an abort must not depend on the operands being in order, so it does nothing else.
__upgrade_only_stops: "{{ upgrade_state | default('') in ['paused', 'aborted'] and not __upgrade_has_spec }}"
# A preview writes these files, if they are named.
__upgrade_files:
  upgrade_plan_out: "{{ upgrade_plan_out | default('', true) }}"
  upgrade_html: "{{ upgrade_html | default('', true) }}"
__upgrade_file_variables: "{{ __upgrade_files | dict2items | selectattr('value') | map(attribute='key') }}"
__upgrade_hosts: "{{ groups.gpufleet_checked | default([]) }}"
__upgrade_has_spec: "{{ operands_src | default('', true) | length > 0 or operands_spec | default('') not in ['', none] }}"
__upgrade_has_cluster: "{{ __upgrade_hosts | length == 0 or 'gpufleet_nodes' in groups or __upgrade_has_spec }}"

# The variables below are evaluated for each host. The marker file exists on a host while its upgrade is unfinished.
__upgrade_marker_path: /var/lib/gpufleet-upgrade.json
__upgrade_is_unfinished: "{{ 'content' in __upgrade_marker_file }}"
__upgrade_node: "{{ upgrade_node_name | default(gpufleet_node.name, true) | default(__upgrade_plan.hostname, true) }}"
__upgrade_must_drain: "{{ __upgrade_is_node and (__upgrade_plan.disrupts or __upgrade_is_unfinished) }}"
__upgrade_service_state: "{{ 'stays drained, as it was before' if __upgrade_was_drained else 'is in service' }}"
__upgrade_drained_notice: "{{ 'The node stays drained. ' if __upgrade_must_drain else '' }}"
__upgrade_recovery_messages:
  untouched: The host was not changed, and {{ __upgrade_service_state }}.
  keep_driver: The host still has driver {{ __upgrade_marker.previous }}, and {{ __upgrade_service_state }}.
  roll_back: Rolled back to driver {{ __upgrade_marker.previous }}. The host {{ __upgrade_service_state }}.
  manual: >-
    {{ __upgrade_drained_notice }}Fix the error above, then run this playbook again
    {{- ', or run it with driver_version=' ~ __upgrade_marker.previous if __upgrade_marker.previous else '' }}.
  recovery_failed: "{{ __upgrade_drained_notice }}Fix the errors above, then run this playbook again."
