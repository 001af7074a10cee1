---
__mig_settings: "{{ lookup('gpufleet.nvidia._role_settings', 'mig') }}"
__mig_templates:
  /etc/systemd/system/gpufleet-mig.service: gpufleet-mig.service.j2
  /etc/gpufleet/mig.json: mig.json.j2
