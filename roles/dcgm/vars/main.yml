---
__dcgm_settings: "{{ lookup('gpufleet.nvidia._role_settings', 'dcgm') }}"
__dcgm_templates:
  /etc/systemd/system/nvidia-dcgm.service.d/gpufleet.conf: after-driver.conf.j2
