---
# Nested includes have absolute paths, because Ansible would prefer a file of the same name in the current directory.
__playbook_tasks: "{{ playbook_dir }}/tasks"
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
__upgrade_file_refusal:
  if: "{{ __upgrade_file_variables | length > 0 and not ansible_check_mode }}"
  msg: "{{ __upgrade_file_variables | join(' and ') }} is for a preview. Add --check."
__upgrade_hosts: "{{ groups.gpufleet_upgraded | default([]) }}"
__upgrade_has_spec: "{{ operands_src | default('', true) | length > 0 or operands_spec | default('') not in ['', none] }}"
__upgrade_has_nodes: "{{ 'kubernetes' in __upgrade_hosts | map('extract', hostvars, ['__rollout_enrolment', 'scheduler']) }}"
# A plan for hosts approves no upgrade of driver pods.
__upgrade_has_cluster: >-
  {{ __upgrade_hosts | length == 0 or ((__upgrade_has_nodes or __upgrade_has_spec) and 'plan' not in __upgrade_rollout) }}
__upgrade_host_results: "{{ __upgrade_hosts | map('extract', hostvars) | selectattr('__rollout', 'defined') | map(attribute='__rollout') }}"
# This one is evaluated for each host.
__upgrade_node_name: "{{ upgrade_node_name | default(gpufleet_node.name, true) | default('', true) }}"
