---
# Left out, each module's own limit applies: a whole upgrade takes much longer than a rollout.
__operands_timeout: "{{ omit if operands_wait_timeout | default('') in ['', none] else operands_wait_timeout }}"
# What the tasks that follow will wait for, and explain then.
__operands_passing_reasons: >-
  {{ [] if ansible_check_mode or operands_state == 'absent'
     else operands_result.reasons | reject('in', operands_result.blockers) }}
