---
# The preview of a changed spec covers all nodes, so the refusals of nodes outside the selector are dropped here.
- name: Find the selected nodes
  gpufleet.nvidia.fleet_info:
    kubeconfig: "{{ operands_kubeconfig | default(omit, true) }}"
    context: "{{ operands_context | default(omit, true) }}"
    node_selector: "{{ upgrade_node_selector }}"
  register: __upgrade_selection
  when: upgrade_node_selector | default('', true) | length > 0

- name: Report why the real run would be refused
  ansible.builtin.fail:
    msg: "The real run would be refused.\n{{ __upgrade_selected_refusals[:20] | map('join', ': ') | join('\n') }}"
  vars:
    __upgrade_selected_nodes: >-
      {{ __upgrade_refusals | list if __upgrade_selection is skipped
         else __upgrade_selection.nodes | map(attribute='name') + __upgrade_canary }}
    __upgrade_selected_refusals: "{{ __upgrade_refusals.items() | selectattr('0', 'in', __upgrade_selected_nodes) }}"
  register: __upgrade_preview_failure
  when: __upgrade_selected_refusals | length > 0
