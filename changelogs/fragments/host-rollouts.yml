---
breaking_changes:
  - >-
    The ``upgrade`` playbook drains a host that runs slurmd in Slurm, and waits for its jobs. To drain it yourself, set
    ``upgrade_scheduler=none``. It refuses a host that runs both a kubelet and slurmd. Set ``upgrade_scheduler`` for that.
  - >-
    On hosts, the first one goes alone whatever ``upgrade_serial`` is, and idle hosts go before busy ones. Set ``upgrade_order`` to keep
    a fixed order. A node's ``upgradePolicy`` now holds its host's upgrade too, with its windows, waves and limits for jobs.
major_changes:
  - A driver upgrade on hosts is a rollout, with waves, soak, windows, a pause, plans and a memory of failures, with or without Kubernetes.
  - The ``maintain`` playbook runs your tasks, a new MIG layout or a reboot inside the same drain, budget and checks.
  - Both playbooks work with Slurm, through ``upgrade_scheduler``.
minor_changes:
  - "``upgrade_health_checks`` runs commands or DCGM's diagnostics on a host before it returns to service."
  - The doctor reports hosts that are no Kubernetes nodes, with Slurm's state and reason, and needs no kubeconfig for them.
