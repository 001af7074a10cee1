---
# The role checks the values itself. Their types here would refuse an empty one.
argument_specs:
  main:
    short_description: Install, change or remove NVIDIA's driver
    description:
      - >-
        Checks all that could stand in the way, installs the driver with the Fabric Manager, NSCQ and IMEX that the hardware
        needs, locks them at one version, and loads the modules.
      - It needs root, and passes over a host without a GPU.
      - The outcome is left in C(driver_result), whose C(version) and C(previous) are the drivers after and before, and whose C(summary) lists the steps.
      - An empty value, as a survey gives for a question without an answer, counts as left out.
    author: gpufleet.nvidia maintainers
    examples: |
      - name: Install a driver of branch 580
        ansible.builtin.import_role:
          name: gpufleet.nvidia.driver
        become: true
        vars:
          driver_version: "580"
    options:
      driver_state:
        description: >-
          V(present) keeps an installed driver that fits O(driver_version). V(latest) takes the newest on its branch.
        type: str
        choices: [present, latest, absent, ""]
        default: present
      driver_version:
        description: >-
          A branch, as V(580), or a version, as V(580.105.08). If left out, an installed driver stays, and a bare host gets
          branch 580.
        type: raw
      driver_kernel_modules:
        description: >-
          V(auto) takes what the GPUs need. If either works, it keeps what is installed, or takes V(open) from branch 560
          on.
        type: str
        choices: [auto, open, proprietary, ""]
        default: auto
      driver_source:
        description: Whose packages. V(auto) stays with the source of an installed driver, and is otherwise V(nvidia).
        type: str
        choices: [auto, nvidia, distribution, ""]
        default: auto
      driver_repository:
        description: The URL of a mirror of NVIDIA's repository for this system and architecture. It may hold a password.
        type: str
      driver_repository_key:
        description: The URL of the repository's key. If left out, it is in the repository, under NVIDIA's name for it.
        type: str
      driver_epel_repository:
        description: Where Red Hat's family gets DKMS from, unless it has it on offer. No other package is taken from there.
        type: str
        default: https://dl.fedoraproject.org/pub/epel
      driver_module_options:
        description: A mapping of options for the module C(nvidia). A change reloads it. If left out, the earlier ones stay.
        type: raw
      driver_persistence_mode:
        description: Run nvidia-persistenced with persistence mode on. With V(false), it is left as it is.
        type: raw
        default: true
      driver_allow_disruption:
        description: >-
          Consent to kill the processes that hold the GPUs when the driver changes. If left out, it is
          C(hosts_allow_disruption), or else V(false).
        type: raw
      driver_allow_reboot:
        description: >-
          Consent to a reboot, where the old module or nouveau cannot be unloaded. If left out, it is C(hosts_allow_reboot),
          or else V(false).
        type: raw
