---
__driver_settings: "{{ lookup('gpufleet.nvidia._role_settings', 'driver') }}"
__driver_reboot_reason: >-
  {{ 'The new modules need kernel ' ~ __driver_plan.required_kernel if __driver_plan.required_kernel
     else 'The old module cannot be unloaded' }}, so the host needs a reboot.
__driver_module_options: "{{ __driver_plan.module_options }}"
__driver_templates:
  /etc/modprobe.d/gpufleet-nvidia.conf: modprobe.conf.j2
  /etc/modules-load.d/gpufleet-nvidia.conf: modules-load.conf.j2
