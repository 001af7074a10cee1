---
__container_toolkit_settings: "{{ lookup('gpufleet.nvidia._role_settings', 'container_toolkit') }}"
__container_toolkit_checksums:
  /etc/systemd/system/gpufleet-cdi.service: "{{ lookup('template', 'gpufleet-cdi.service.j2') | checksum }}"
__container_toolkit_templates:
  /etc/systemd/system/gpufleet-cdi.service: gpufleet-cdi.service.j2
