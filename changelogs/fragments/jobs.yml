---
major_changes:
  - An upgrade takes a job's nodes together, steers jobs to finished nodes, and interrupts each job once at most.
    ``upgradePolicy.jobs`` has the settings, including a notice before the eviction.
  - A preview of an upgrade prints a plan with each job's outcome, the waves and an estimate. ``upgrade_plan_out`` and
    ``upgrade_html`` save it, and ``upgrade_plan`` keeps the rollout to it. AWX's approval workflow does so too.
  - A node returns from an upgrade or from ``gpu_node`` only with its MIG layout and all of its GPUs, and once the pods of
    ``upgradePolicy.healthChecks`` have passed.
minor_changes:
  - "``upgradePolicy.waitForCompletion.maxWaiting`` lets further nodes run empty while their jobs finish."
  - The filter ``plan_page`` renders the plan of an upgrade.
breaking_changes:
  - A job that an upgrade has evicted and that lands on another outdated node now holds that node, and the run succeeds
    without it. To evict jobs node by node as often as it takes, set ``upgradePolicy.jobs.together`` to ``false`` and raise
    ``jobs.maxInterruptions``.
  - The operator needs to read jobs' owners and the logs of health checks, and to annotate pods. If it runs as a Deployment,
    run the ``operator`` playbook again. In AWX, copy ``awx/`` into your project again to bind the upgrade to its preview.
