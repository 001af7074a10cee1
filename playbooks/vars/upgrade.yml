---
# As modules read a list: a text is split at its commas.
__upgrade_canary: "{{ [upgrade_canary | default([], true)] | flatten | join(',') | split(',') | map('trim') | select }}"
__upgrade_order: "{{ [upgrade_order | default([], true)] | flatten | join(',') | split(',') | map('trim') | select }}"
__upgrade_hosts: "{{ groups.gpufleet_checked | default([]) }}"
__upgrade_has_spec: "{{ (operands_src | default('', true) or operands_spec | default('', true)) | length > 0 }}"
__upgrade_has_cluster: "{{ __upgrade_hosts | length == 0 or 'gpufleet_nodes' in groups or __upgrade_has_spec }}"

# For each host.
__upgrade_note_path: /var/lib/gpufleet-upgrade.json
__upgrade_is_unfinished: "{{ 'content' in __upgrade_found }}"
__upgrade_node: "{{ upgrade_node_name | default(__upgrade_plan.hostname, true) }}"
__upgrade_drains: "{{ __upgrade_is_node and (__upgrade_plan.disrupts or __upgrade_is_unfinished) }}"
__upgrade_endings:
  untouched: The host was not touched, and is in service.
  kept: The host still has driver {{ __upgrade_note.previous }}, and is in service.
  back: Rolled back to driver {{ __upgrade_note.previous }}, with which the host is in service again.
  stuck: >-
    {{ 'The node stays drained. ' * __upgrade_drains }}Mend the cause and run this playbook again
    {{- ', or run it with driver_version=' ~ __upgrade_note.previous if __upgrade_note.previous else '' }}.
  lost: "{{ 'The node stays drained. ' * __upgrade_drains }}Mend the cause and run again."
