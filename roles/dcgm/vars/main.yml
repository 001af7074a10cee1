---
__dcgm: "{{ lookup('gpufleet.nvidia._role_settings', 'dcgm') }}"
