---
__sentinel: "{{ lookup('gpufleet.nvidia._role_settings', 'sentinel') }}"
