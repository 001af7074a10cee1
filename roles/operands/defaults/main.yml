---
operands_state: present
operands_strict: true
operands_force: false
operands_wait: true
operands_wait_timeout: 1800
