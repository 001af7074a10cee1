---
# A text is split at its commas and line ends.
__upgrade_canary: "{{ [upgrade_canary | default([], true)] | flatten | join(',') | regex_findall('[^,\\s]+') }}"
__upgrade_order: "{{ [upgrade_order | default([], true)] | flatten | join(',') | regex_findall('[^,\\s]+') }}"
__upgrade_hosts: "{{ groups.gpufleet_checked | default([]) }}"
__upgrade_has_spec: "{{ operands_src | default('', true) | length > 0 or operands_spec | default('') not in ['', none] }}"
__upgrade_has_cluster: "{{ __upgrade_hosts | length == 0 or 'gpufleet_nodes' in groups or __upgrade_has_spec }}"

# For each host.
__upgrade_note_path: /var/lib/gpufleet-upgrade.json
__upgrade_is_unfinished: "{{ 'content' in __upgrade_found }}"
__upgrade_node: "{{ upgrade_node_name | default(gpufleet_node.name, true) | default(__upgrade_plan.hostname, true) }}"
__upgrade_must_drain: "{{ __upgrade_is_node and (__upgrade_plan.disrupts or __upgrade_is_unfinished) }}"
__upgrade_service: "{{ 'stays drained, as it was before' if __upgrade_was_drained else 'is in service' }}"
__upgrade_endings:
  untouched: The host was not touched, and {{ __upgrade_service }}.
  kept: The host still has driver {{ __upgrade_note.previous }}, and {{ __upgrade_service }}.
  back: Rolled back to driver {{ __upgrade_note.previous }}, with which the host {{ __upgrade_service }}.
  stuck: >-
    {{ 'The node stays drained. ' * __upgrade_must_drain }}Mend the cause and run this playbook again
    {{- ', or run it with driver_version=' ~ __upgrade_note.previous if __upgrade_note.previous else '' }}.
  lost: "{{ 'The node stays drained. ' * __upgrade_must_drain }}Mend the cause and run again."
