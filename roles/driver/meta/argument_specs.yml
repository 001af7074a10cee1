---
# Ansible's types bool, int and dict reject an empty string, so such options are raw. The role validates them itself.
argument_specs:
  main:
    short_description: Install, change or remove NVIDIA's driver
    description:
      - >-
        Runs preflight checks, installs the driver with the Fabric Manager, NSCQ and IMEX that the hardware
        needs, locks them at one version, and loads the modules.
      - The role needs root, and skips a host that has no GPU.
      - >-
        The result is left in C(driver_result). Its C(previous) and C(version) are the driver versions before and after
        the run, and its C(summary) lists the steps.
      - An empty value, such as an unanswered survey question, counts as unset.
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
          V(present) keeps an installed driver that matches O(driver_version). V(latest) installs the newest version of
          its branch. V(unmanaged) keeps a driver from a runfile or a vendor's image, and adds what the fabric needs at
          its version.
        type: str
        choices: [present, latest, unmanaged, absent, ""]
        default: present
      driver_version:
        description: >-
          A branch, such as V(580), or a version, such as V(580.105.08). By default, an installed driver is kept, and a
          host without one gets branch 580. Quote a version like V("550.120"), which YAML would read as a number.
        type: str
      driver_kernel_modules:
        description: >-
          V(auto) chooses the kernel modules that the GPUs need. If both kinds work, it keeps the installed kind, or
          chooses V(open) for branch 560 and later.
        type: str
        choices: [auto, open, proprietary, ""]
        default: auto
      driver_source:
        description: >-
          Where the packages come from. V(distribution) means the repositories that the host has. V(auto) keeps the source of
          an installed driver, and otherwise means V(nvidia) for DKMS.
        type: str
        choices: [auto, nvidia, distribution, ""]
        default: auto
      driver_build:
        description: >-
          Whether DKMS builds the kernel modules, or Ubuntu's signed, precompiled ones are installed. V(auto) keeps the
          installed kind. It chooses V(precompiled) on Ubuntu if Secure Boot would reject what DKMS builds, and otherwise
          V(dkms).
        type: str
        choices: [auto, dkms, precompiled, ""]
        default: auto
      driver_repository:
        description: >-
          The URL of a mirror of NVIDIA's repository for this operating system and architecture. The URL may include a
          password, which is hidden in all output.
        type: str
      driver_repository_key:
        description: >-
          The URL of the repository's signing key. By default, the key is read from the repository, under NVIDIA's file
          name.
        type: str
      driver_epel_repository:
        description: >-
          The repository that provides DKMS on the Red Hat family, if no configured repository does. No other package is
          installed from it.
        type: str
        default: https://dl.fedoraproject.org/pub/epel
      driver_module_options:
        description: >-
          A mapping of options for the kernel module C(nvidia), with keys such as C(NVreg_CoherentGPUMemoryMode). A change
          reloads the module. By default, the current options are kept, and V({}) clears them.
        type: raw
      driver_persistence_mode:
        description: Run nvidia-persistenced with persistence mode on. With V(false), the service is left unchanged.
        type: raw
        default: true
      driver_peermem:
        description: >-
          Load C(nvidia_peermem) for GPUDirect RDMA, now and at boot, if the host has an RDMA adapter. V(false) stops
          loading it at boot. By default, it is left as it is.
        type: raw
      driver_allow_disruption:
        description: >-
          Allow killing the processes that use the GPUs when the driver changes. It defaults to
          C(hosts_allow_disruption), or else V(false).
        type: raw
      driver_allow_reboot:
        description: >-
          Allow a reboot if the old kernel module or nouveau cannot be unloaded, or if precompiled modules need a newer
          kernel. It defaults to C(hosts_allow_reboot), or else V(false).
        type: raw
