---
# A survey's unanswered question arrives as an empty string, which counts as unset. A playbook's own state has to win
# over -e operands_state.
__operands_state: "{{ __operands_instead | default(operands_state, true) | default('present', true) }}"
__operands_cluster:
  kubeconfig: "{{ operands_kubeconfig | default('') }}"
  context: "{{ operands_context | default('') }}"
__operands_strict: "{{ operands_strict in ['', none] or operands_strict }}"
__operands_wait: "{{ operands_wait in ['', none] or operands_wait }}"
# Left out, each module's own limit applies: a whole upgrade takes much longer than a rollout.
__operands_timeout: "{{ omit if operands_wait_timeout | default('') in ['', none] else operands_wait_timeout }}"
# What the tasks that follow will wait for, and explain then.
__operands_passing_reasons: >-
  {{ [] if ansible_check_mode or __operands_state == 'absent'
     else operands_result.reasons | reject('in', operands_result.blockers) }}
