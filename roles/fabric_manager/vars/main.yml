---
__fabric_manager_settings: "{{ lookup('gpufleet.nvidia._role_settings', 'fabric_manager') }}"
