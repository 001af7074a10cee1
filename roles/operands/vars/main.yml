---
# A survey's unanswered question arrives as an empty string, which counts as unset. The state that a playbook sets
# must override -e operands_state.
__operands_state: "{{ __operands_state_override | default(operands_state, true) | default('present', true) }}"
__operands_cluster:
  kubeconfig: "{{ operands_kubeconfig | default('') }}"
  context: "{{ operands_context | default('') }}"
__operands_strict: "{{ operands_strict in ['', none] or operands_strict }}"
__operands_wait: "{{ operands_wait in ['', none] or operands_wait }}"
__operands_max_unready: "{{ operands_max_unready | default(0, true) }}"
# By default each module uses its own timeout, because a driver upgrade takes much longer than an operand's rollout.
__operands_timeout: "{{ omit if operands_wait_timeout | default('') in ['', none] else operands_wait_timeout }}"
# The first summary omits these reasons, because later tasks wait for them and report any that remain.
__operands_transient_reasons: >-
  {{ [] if ansible_check_mode or __operands_state == 'absent'
     else operands_result.reasons | reject('in', operands_result.blockers) }}
