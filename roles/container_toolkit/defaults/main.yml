---
container_toolkit_state: present
container_toolkit_version: ""
container_toolkit_runtimes: []
container_toolkit_set_as_default: false
container_toolkit_repository: ""
container_toolkit_timeout: 120
container_toolkit_allow_disruption: "{{ hosts_allow_disruption | default(false, true) }}"
