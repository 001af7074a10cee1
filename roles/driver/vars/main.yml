---
__driver: "{{ lookup('gpufleet.nvidia._role_settings', 'driver') }}"
