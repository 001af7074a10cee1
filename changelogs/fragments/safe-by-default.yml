---
breaking_changes:
  - The ``upgrade`` playbook no longer reads a variable named ``rollback``, and refuses it as an extra variable. Rename it to ``upgrade_rollback``.
  - >-
    The playbooks refuse an unknown extra variable that has one of the collection's prefixes, such as ``driver_`` or ``upgrade_``,
    or that nearly matches a known one. Rename such a variable, or move it to the inventory. They also refuse the ``upgrade_*``
    limits that they would ignore. Leave those out.
  - A preview of the ``hosts`` or ``upgrade`` playbook fails at its end if the real run would be refused. Give it the same consent as the real run.
  - >-
    Deleting a ClusterPolicy, a GPUCluster or an NVIDIADriver with its finalizer removed by hand leaves the operands running.
    Run the ``uninstall`` playbook to remove them.
  - A task on the cluster that is delegated to another host and has vaulted values needs a connection with pipelining. Otherwise, run it on localhost.
  - Install ``meta/requirements.txt`` again, and rebuild the operator's image. It now has ``PySocks`` and needs ``urllib3`` 2.3.
minor_changes:
  - >-
    The first run of ``cluster_policy`` or ``gpu_cluster`` gives every object a second owner, and sets the MIG manager and the MPS daemon
    to ``OnDelete``. No pod restarts. Upgrade a running operator at the same time, since the older one then stops writing.
  - Every playbook takes ``operands_context`` and ``operands_kubeconfig``. Every task prints its context and server, and returns them as ``cluster``.
  - "``upgradePolicy.gpuResources`` adds or excludes resource names that mean a GPU."
  - >-
    A preview of a driver upgrade counts the operands' pods in ``impact.restarts``, and lists the pods that ``waitForCompletion``
    selects in ``waits_for``. ``refusals`` lists the nodes that no upgrade would start.
  - The CRDs refuse invalid names, labels, images and quantities. For other mistakes in a stored spec, the last valid one is served.
  - There are warnings for a server that TLS does not verify, and for a ``serviceMonitor`` whose CRD is missing.
security_fixes:
  - Values from a vaulted file or variable, and a proxy password with a slash, are hidden in diffs, messages and progress lines.
  - A vaulted ``src`` and a kubeconfig's keys are no longer written to temporary files.
  - A kubeconfig's ``as``, ``as-groups``, ``as-uid`` and ``as-user-extra`` are honoured.
  - The size limit on input counts each use of a YAML alias.
bugfixes:
  - In ``gpu_facts``, ``memory.used`` agrees with ``nvidia-smi``. The driver's reserve is in ``memory.reserved``.
  - A foreground deletion of a ClusterPolicy or an NVIDIADriver no longer takes the drivers from under jobs.
  - A change to the files of ``driver.certConfig`` or ``driver.repoConfig`` no longer calls for a driver upgrade.
  - A node is not cordoned if admission would refuse the new pod of its driver or of an operand. Nor is an operand rolled to such a pod.
  - Pods under a PodDisruptionBudget are evicted before a node's other jobs, and a preview names a budget that they exceed.
  - Pods that get a GPU through DRA's extended resources or through another device plugin are found and evicted.
  - The MIG manager and the MPS daemon restart only on nodes without GPU jobs, and the vGPU device manager not under virtual machines.
  - A kubelet that briefly reports an unknown runtime restarts no operand, and another NFD's vanishing labels do not deploy ours.
  - Empty deploy labels, which NVIDIA's driver manager writes, no longer keep a cluster from being ready, and an uninstall removes them.
  - >-
    A node that ``gpu_node`` has drained stays drained through a reboot. One that is drained already gets the new pause from the next
    run of ``gpu_node``, ``driver_upgrade`` or the operator.
  - A node that somebody uncordons in mid-upgrade is cordoned again while it has no validated driver.
  - Jobs that keep NVIDIA's driver manager failing are named, and an upgrade drains their node.
  - A run fails if somebody replaces its spec meanwhile.
  - Installs and upgrades work where admission points images at a mirror.
  - Kernels that differ only in their architecture get a DaemonSet each, and inventory groups stay distinct.
  - The ``operator`` role honours a ``kubeconfig`` or a ``context`` in ``module_defaults``.
  - Every module refuses to write to a cluster that a newer release runs.
  - Kubeconfigs work with an older CA on Python 3.13, a SOCKS proxy or several files, and a failing exec plugin is named.
