---
major_changes:
  - The host roles consist of ordinary tasks, templates and handlers, in ``preflight.yml``, ``install.yml``, ``configure.yml``
    and ``verify.yml``. A host that 0.1.0 set up is taken on without a reload of the driver or a reboot.
  - "``driver_state=unmanaged`` keeps a driver from a runfile or a vendor's image, and installs Fabric Manager at its version."
  - "``driver_build`` chooses between DKMS and Ubuntu's signed, precompiled modules, which the role now installs, upgrades and
    locks. It uses them by default where they are installed, or where Secure Boot would reject what DKMS builds. apt then holds
    back a kernel that has no modules for the locked driver."
  - The new role ``dcgm`` installs and runs DCGM 4. ``hosts_dcgm`` adds it to the ``hosts`` playbook.
minor_changes:
  - "``driver_peermem`` loads ``nvidia_peermem`` on hosts with an RDMA adapter."
  - "``gpu_facts`` reports ``working_gpus`` and each GPU's ``recovery_action``, and knows more PCI ids of GB300 and Vera Rubin."
  - The roles' modules are public. They are ``container_runtime``, ``driver_lock``, ``driver_modules``, ``gpu_holders``,
    ``gpu_services``, ``package_download``, ``pending_work``, ``wait_for_gpus``, and a ``_plan_info`` module for each role.
  - "``driver_state=absent`` also removes the host's record of finished rollouts."
breaking_changes:
  - A host is not ready with a GPU that needs a reset, has a failed row remap or has fallen off the bus. The sentinel's unit
    checks the GPUs again after an Xid, and then says ``NotReady``. It restarts nothing.
  - The ``driver`` role refuses the precompiled rpms of further vendors, such as Google's and AlmaLinux's. Keep them with
    ``driver_state=unmanaged``.
  - A host role no longer reboots under a GPU job that it would otherwise leave alone. Set ``hosts_allow_disruption`` for that.
  - "``ignore_errors`` has no effect on the host roles. Put them in a ``block`` with a ``rescue``."
bugfixes:
  - A file such as ``tasks/summary.yml`` under the current directory no longer runs in place of one of the collection's.
  - On hosts, the named MIG layouts know the PCI ids 2909 (B200) and 31C3 (GB300).
  - "``--diff`` no longer shows the password of a mirror that is being replaced."
  - The ``driver`` role installs the compilers, libraries and kernel modules that NVIDIA's packages omit, such as gcc 12 for a
    6.8 kernel on Ubuntu 22.04, and ``airgap_info`` lists them.
  - The ``driver`` role refuses a retired branch whose packages would install a newer one.
  - The ``mig`` role unloads ``nvidia_drm``, which made an A100 or A30 need a reboot for a new MIG mode.
  - The refusal under Secure Boot names commands that work with DKMS before 3.1.0.
