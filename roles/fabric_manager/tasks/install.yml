---
# The packages come from the driver role, which keeps them at the driver's version.
- name: Prepare the changes
  ansible.builtin.import_tasks: ../../common/tasks/begin.yml
  vars:
    __common_plan: "{{ __fabric_manager_plan }}"

- name: Order Fabric Manager after the driver
  ansible.builtin.template:
    src: after-driver.conf.j2
    dest: /etc/systemd/system/nvidia-fabricmanager.service.d/gpufleet.conf
    mode: "0644"
  when: "'/etc/systemd/system/nvidia-fabricmanager.service.d/gpufleet.conf' in __fabric_manager_plan.write"

- name: Load the InfiniBand modules for NVLSM at boot
  ansible.builtin.template:
    src: nvlsm-modules.conf.j2
    dest: /etc/modules-load.d/gpufleet-nvlsm.conf
    mode: "0644"
  when: "'/etc/modules-load.d/gpufleet-nvlsm.conf' in __fabric_manager_plan.write"

- name: Load the InfiniBand modules for NVLSM now
  gpufleet.nvidia.driver_modules:
    state: loaded
    names: "{{ __fabric_manager_plan.load }}"
  when: __fabric_manager_plan.load | length > 0
