---
# The preview of an edit covers the nodes outside the selector too.
- name: Find the selected nodes
  gpufleet.nvidia.fleet_info:
    kubeconfig: "{{ operands_kubeconfig | default(omit, true) }}"
    context: "{{ operands_context | default(omit, true) }}"
    node_selector: "{{ upgrade_node_selector }}"
  register: __upgrade_selection
  when: upgrade_node_selector | default('', true) | length > 0

- name: Say why the real run would be refused
  ansible.builtin.fail:
    msg: "The real run would be refused.\n{{ __upgrade_refused[:20] | map('join', ': ') | join('\n') }}"
  vars:
    __upgrade_selected: >-
      {{ __upgrade_refusals | list if __upgrade_selection is skipped
         else __upgrade_selection.nodes | map(attribute='name') + __upgrade_canary }}
    __upgrade_refused: "{{ __upgrade_refusals.items() | selectattr('0', 'in', __upgrade_selected) }}"
  register: __upgrade_refusal
  when: __upgrade_refused | length > 0
