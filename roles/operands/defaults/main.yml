---
operands_state: present
operands_strict: true
operands_force: false
operands_takeover: false
operands_reset_defaults: false
operands_wait: true
operands_max_unready: 0
