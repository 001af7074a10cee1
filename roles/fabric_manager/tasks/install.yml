---
# The packages come from the driver role, which keeps them at the driver's version.
- name: Prepare the changes
  ansible.builtin.import_tasks: ../../common/tasks/begin.yml

- name: Write the drop-in that orders Fabric Manager after the driver, and the lists of NVLSM's modules and IMEX's peers
  ansible.builtin.import_tasks: ../../common/tasks/write_files.yml
  vars:
    __common_templates: "{{ __fabric_manager_templates }}"
    __common_paths: "{{ __fabric_manager_plan.write }}"

- name: Load the InfiniBand modules for NVLSM now
  gpufleet.nvidia.driver_modules:
    state: loaded
    names: "{{ __fabric_manager_plan.load }}"
  when: __fabric_manager_plan.load | length > 0
