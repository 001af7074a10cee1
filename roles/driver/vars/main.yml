---
__driver_settings:
  state: "{{ driver_state }}"
  # The version of a rollback must override -e driver_version.
  version: "{{ __driver_version_override | default(driver_version, true) }}"
  kernel_modules: "{{ driver_kernel_modules }}"
  source: "{{ driver_source }}"
  repository: "{{ driver_repository }}"
  repository_key: "{{ driver_repository_key }}"
  epel_repository: "{{ driver_epel_repository }}"
  module_options: "{{ driver_module_options }}"
  persistence_mode: "{{ driver_persistence_mode }}"
  allow_disruption: "{{ driver_allow_disruption }}"
  allow_reboot: "{{ driver_allow_reboot }}"
