---
# Jobs end first, so that they can save their work while the fabric is still up.
- name: Free the GPUs, or refuse if a job has started since the preflight
  gpufleet.nvidia.gpu_holders:
    affected_by: unload
    if_found: "{{ 'kill' if __driver_plan.has_consent else 'fail' }}"
    consent_variable: driver_allow_disruption
  when: __driver_plan.reloads

- name: Look again for jobs that need the fabric's daemons
  gpufleet.nvidia.gpu_holders:
    affected_by: restart
    if_found: fail
    consent_variable: driver_allow_disruption
  when: not __driver_plan.reloads and not __driver_plan.has_consent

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
