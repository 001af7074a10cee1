---
# Jobs end first, so that they can save their work while the fabric is still up. If only the fabric's daemons are
# replaced, no job is killed.
- name: Free the GPUs, or refuse if a job has started since the preflight
  gpufleet.nvidia.gpu_holders:
    affected_by: "{{ 'unload' if __driver_plan.reloads else 'restart' }}"
    if_found: "{{ 'kill' if __driver_plan.has_consent else 'fail' }}"
    consent_variable: driver_allow_disruption
  when: __driver_plan.reloads or not __driver_plan.has_consent

- name: Stop the services that hold the GPUs
  gpufleet.nvidia.gpu_services:
    state: stopped
    names: "{{ __driver_plan.services }}"

- name: Unload the kernel modules
  gpufleet.nvidia.driver_modules:
    state: unloaded
    names: "{{ __driver_plan.unload }}"
    allow_reboot: "{{ __driver_settings.allow_reboot }}"
    allow_disruption: "{{ __driver_plan.has_consent }}"
  register: __driver_modules
  when: __driver_plan.unload | length > 0
