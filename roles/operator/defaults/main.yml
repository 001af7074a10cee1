---
operator_mode: foreground
operator_state: present
