---
major_changes:
  - >-
    A driver upgrade is stored as a ``GPURollout``, which playbooks, AWX and the operator share. It keeps its scope, its limits and its
    failures. An upgrade that is in mid-way gets one with no restart. See ``docs/upgrades.md``.
minor_changes:
  - >-
    ``upgradePolicy`` has ``waves``, ``soak``, ``maxFailures``, ``windows`` and ``freezes``. ``driver_upgrade`` and the ``upgrade``
    playbook override them for one rollout, and pause, resume or abort it with ``state`` or ``upgrade_state``.
  - One driver is replaced until one has succeeded, whatever ``maxParallelUpgrades`` says.
  - Upgraded nodes are watched while the rollout lasts. While it is halted, a node that joins gets the last good driver.
  - A rollback restores all of the driver's settings, works beside the operator, and no longer needs ``wait``.
  - >-
    A node in progress is protected from cluster-autoscaler and Karpenter, and has Kubernetes' maintenance conditions. A node that they
    are removing, or that kured is rebooting, is passed over.
  - "``cluster_policy``, ``gpu_cluster`` and ``nvidia_driver`` take ``rollout``, which stores an upgrade's limits before its spec."
breaking_changes:
  - >-
    The modules that store a spec, upgrade or drain now read and write ``gpurollouts.gpufleet.nvidia``. Grant that to credentials with narrow
    permissions, and run the ``operator`` playbook again to update the Deployment's. Install ``meta/requirements.txt`` again for ``tzdata``.
  - >-
    After an upgrade with ``node_selector``, the ``cluster`` playbook and the operator leave the other nodes alone. Run the ``upgrade``
    playbook without a selector to finish. Of two concurrent runs with different selectors, the later one sets the scope.
  - Deleting a failed node no longer lets an upgrade go on. Run the ``upgrade`` playbook with ``upgrade_state=running``.
  - After a rollback, the ``cluster`` playbook does not try the same driver again. Run the ``upgrade`` playbook.
  - A pod with ``karpenter.sh/do-not-disrupt`` is no longer evicted. Set ``upgradePolicy.podDeletion.force`` to evict it.
