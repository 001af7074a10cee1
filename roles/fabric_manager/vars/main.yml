---
__fabric_manager: "{{ lookup('gpufleet.nvidia._role_settings', 'fabric_manager') }}"
