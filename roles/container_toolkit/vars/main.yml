---
__container_toolkit_settings:
  state: "{{ __hosts_state_override | default(container_toolkit_state) }}"
  version: "{{ container_toolkit_version }}"
  runtimes: "{{ container_toolkit_runtimes }}"
  set_as_default: "{{ container_toolkit_set_as_default }}"
  repository: "{{ container_toolkit_repository }}"
  timeout: "{{ container_toolkit_timeout }}"
  allow_disruption: "{{ container_toolkit_allow_disruption }}"
