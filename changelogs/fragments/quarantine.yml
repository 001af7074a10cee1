---
minor_changes:
  - The playbook ``quarantine``, and the states ``quarantined`` and ``released`` of ``gpu_node``, take a sick node out of service at
    once, in Kubernetes and in Slurm, and return it once it is up to date and has passed its checks. AWX has a template for it.
  - Upgrades and ``maintain`` go round a quarantined node, even if its host does not answer. It never takes the last place in
    ``maxUnavailable``, and the run succeeds and lists it.
  - A node that is quarantined after it has got a rollout's driver counts as a failure of that rollout, which halts unless enough other
    nodes have succeeded.
  - An upgrade holds a node that has a fatal GPU fault, which the restart of its plugin could hide, and names it. The run succeeds. To
    upgrade such a node, give it the annotation ``nvidia.com/gpu-driver-upgrade-requested=true``. A rollback is never held.
