---
__fabric_manager_settings: "{{ lookup('gpufleet.nvidia._role_settings', 'fabric_manager') }}"
__fabric_manager_templates:
  /etc/systemd/system/nvidia-fabricmanager.service.d/gpufleet.conf: after-driver.conf.j2
  /etc/modules-load.d/gpufleet-nvlsm.conf: nvlsm-modules.conf.j2
  /etc/nvidia-imex/nodes_config.cfg: nodes_config.cfg.j2
