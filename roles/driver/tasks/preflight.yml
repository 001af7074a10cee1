---
- name: Validate the variables
  gpufleet.nvidia._check_role_variables:
    prefixes: [driver]

- name: Check the host and choose a matched set of packages
  gpufleet.nvidia.driver_plan_info:
    state: "{{ __driver_settings.state }}"
    version: "{{ __driver_settings.version }}"
    kernel_modules: "{{ __driver_settings.kernel_modules }}"
    source: "{{ __driver_settings.source }}"
    build: "{{ __driver_settings.build }}"
    repository: "{{ __driver_settings.repository }}"
    repository_key: "{{ __driver_settings.repository_key }}"
    epel_repository: "{{ __driver_settings.epel_repository }}"
    module_options: "{{ __driver_settings.module_options }}"
    persistence_mode: "{{ __driver_settings.persistence_mode }}"
    peermem: "{{ __driver_settings.peermem }}"
    allow_disruption: "{{ __driver_settings.allow_disruption }}"
    allow_reboot: "{{ __driver_settings.allow_reboot }}"
    fail_if_blocked: "{{ __driver_fails_if_blocked | default(true) }}"
    checksums:
      /etc/modprobe.d/gpufleet-nvidia.conf: "{{ lookup('template', 'modprobe.conf.j2') | checksum }}"
      /etc/modules-load.d/gpufleet-nvidia.conf: "{{ lookup('template', 'modules-load.conf.j2') | checksum }}"
      /etc/dkms/nvidia.conf: "{{ lookup('template', 'dkms-compiler.conf.j2') | checksum }}"
      /etc/systemd/system/gpufleet-peermem.service: "{{ lookup('template', 'gpufleet-peermem.service.j2') | checksum }}"
      /usr/local/lib/gpufleet/kernel-guard: "{{ lookup('template', 'kernel-guard.sh.j2') | checksum }}"
  vars:
    # The module compares the options itself, because by default they are those that the host has.
    __driver_module_options: {}
  register: __driver_plan

- name: Record the plan
  gpufleet.nvidia._role_report:
    plan: "{{ __driver_plan }}"
    is_done: false
  register: driver_result
  when: __driver_plan.steps is defined
