---
# This contacts no host.
- name: Validate the variables of the host roles
  gpufleet.nvidia._check_role_variables:
    prefixes: [hosts, driver, fabric_manager, mig, container_toolkit, dcgm, sentinel]
