---
__sentinel_settings: "{{ lookup('gpufleet.nvidia._role_settings', 'sentinel') }}"
__sentinel_templates:
  /etc/systemd/system/gpufleet-sentinel.service: gpufleet-sentinel.service.j2
