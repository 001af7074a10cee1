---
__driver_settings: "{{ lookup('gpufleet.nvidia._role_settings', 'driver') }}"
__driver_reboot_reason: >-
  {{ 'The new modules need kernel ' ~ __driver_plan.required_kernel if __driver_plan.required_kernel
     else 'The old module cannot be unloaded' }}, so the host needs a reboot.
