---
__mig: "{{ lookup('gpufleet.nvidia._role_settings', 'mig') }}"
