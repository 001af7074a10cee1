---
__dcgm_settings: "{{ lookup('gpufleet.nvidia._role_settings', 'dcgm') }}"
