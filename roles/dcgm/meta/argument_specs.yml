---
# Ansible's types bool, int and dict reject an empty string, so such options are raw. The role validates them itself.
argument_specs:
  main:
    short_description: Install and run DCGM
    description:
      - Installs DCGM 4 with its diagnostics, for the driver's version of CUDA, and runs C(nvidia-dcgm).
      - The role needs root and a driver, and skips a host that has no GPU.
      - The result is left in C(dcgm_result), whose C(summary) lists the steps.
      - An empty value, such as an unanswered survey question, counts as unset.
    author: gpufleet.nvidia maintainers
    examples: |
      - name: Install DCGM 4.4
        ansible.builtin.import_role:
          name: gpufleet.nvidia.dcgm
        become: true
        vars:
          dcgm_version: "4.4"
    options:
      dcgm_state:
        description: V(present) keeps an installed DCGM that matches O(dcgm_version), even version 3.
        type: str
        choices: [present, latest, absent, ""]
        default: present
      dcgm_version:
        description: A version of DCGM 4, such as V(4.4.1), or its beginning in quotes, such as V("4.4").
        type: str
      dcgm_repository:
        description: >-
          The URL of a mirror of NVIDIA's repository. Unless the host has it already, it is added only for the installation.
          It defaults to C(driver_repository).
        type: str
      dcgm_repository_key:
        description: The URL of that repository's signing key. It defaults to C(driver_repository_key).
        type: str
      dcgm_allow_disruption:
        description: >-
          Allow running the packages' scripts even if a reload of systemd would take the GPUs from running containers.
          It defaults to C(hosts_allow_disruption), or else V(false).
        type: raw
