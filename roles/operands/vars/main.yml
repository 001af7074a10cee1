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
# These two are about the result of the role's first task. A result that has a message has failed.
__operands_is_idle: "{{ not (operands_result.msg is defined or operands_result.conditions or operands_result.changed) }}"
__operands_has_to_wait: >-
  {{ operands_result.msg is undefined and operands_result.conditions | length > 0
     and not (ansible_check_mode or __operands_state in ['absent', 'released']) }}
__operands_ready_line: "{{ ['ready'] if operands_result.ready and __operands_state in ['present', 'reconciled'] else [] }}"
# The role prints nothing if it ends after that task, and a playbook then prints this.
__operands_idle_summary: >-
  {{ operands_result.summary + __operands_ready_line if operands_result.failed_when_result is defined and __operands_is_idle else [] }}
