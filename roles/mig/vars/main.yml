---
__mig_settings: "{{ lookup('gpufleet.nvidia._role_settings', 'mig') }}"
