---
__sentinel_settings: "{{ lookup('gpufleet.nvidia._role_settings', 'sentinel') }}"
