"""List the playbooks' own variables. Those of the roles are in their argument specs.

docs/reference/variables.md is generated from the `#:` comments.
"""

# These steer a rollout, which stores them.
ROLLOUT_VARIABLES = (
    #: Upgrade only these nodes: a selector as for `kubectl -l`, or a mapping of labels. A run without it covers all
    #: nodes.
    "upgrade_node_selector",
    #: Nodes that must pass before any other starts, except those that share a job with them. They count as selected.
    "upgrade_canary",
    #: Nodes to start first, in exactly this order.
    "upgrade_order",
    #: Override `upgradePolicy.topologyKey` for this rollout.
    "upgrade_topology_key",
    #: Restore the last good driver if the rollout halts. On hosts, only a host that fails gets its previous driver
    #: again. Default: `false`.
    "upgrade_rollback",
    #: Override `upgradePolicy.waves`, as in `1,10%`.
    "upgrade_waves",
    #: Override `upgradePolicy.soak`, as in `30m`.
    "upgrade_soak",
    #: Override `upgradePolicy.maxFailures`.
    "upgrade_max_failures",
    #: Override `upgradePolicy.windows`. Put semicolons between windows.
    "upgrade_windows",
    #: Override `upgradePolicy.freezes`.
    "upgrade_freezes",
    #: `paused`, `running` or `aborted`. It applies to the rollouts of all pools.
    "upgrade_state",
    #: Keep to this approved plan.
    "upgrade_plan",
)

# These name the files that a preview writes.
PLAN_FILE_VARIABLES = (
    #: With `--check`, save the plan in this file, as JSON.
    "upgrade_plan_out",
    #: With `--check`, save the plan as a page.
    "upgrade_html",
)

# These apply only to work on hosts.
HOST_ROLLOUT_VARIABLES = (
    #: A host's name in Kubernetes or Slurm. Set it in the inventory. Default: the inventory plugin's name, or the
    #: host's own.
    "upgrade_node_name",
    #: `true` stands for `upgrade_scheduler=kubernetes`, and `false` for `none`.
    "upgrade_drain",
    #: What drains a host: `kubernetes`, `slurm` or `none`. `auto` goes by the unit that the host has. Default: `auto`.
    "upgrade_scheduler",
    #: What must pass on a host before it returns: a list of `{name, timeout, command}` or `{name, timeout, dcgmDiag:
    #: {level}}`.
    "upgrade_health_checks",
)

_OTHER_VARIABLES = (
    #: How many hosts may be out of service at once, as a count or a percentage. A job's hosts count as one. The
    #: cluster's budget can lower it. Default: `1`.
    "upgrade_serial",
    #: Seconds that the run may take. On hosts, it limits only a wait with no host at work, after which the untouched
    #: hosts return to service and the run fails. For `quarantine`, it limits a drain or a release.
    #: Default: a day.
    "upgrade_wait_timeout",
    #: A file of tasks to run on each drained host, with facts gathered. The path is from the current directory.
    "maintain_tasks",
    #: A MIG layout to apply after the tasks, as `mig_config` takes it.
    "maintain_mig_config",
    #: Reboot each host as the last step. Default: `false`.
    "maintain_reboot",
    #: The nodes or inventory hosts. If one is unknown, none is changed. An inventory host's name may have a domain that
    #: its node's name lacks.
    "quarantine_nodes",
    #: `quarantined` or `released`. Default: `quarantined`.
    "quarantine_state",
    #: Why. It is kept as one line of up to 250 characters, and replaces an earlier reason. In an extra variable, `{{
    #: }}` stays text.
    "quarantine_reason",
    #: Also evict the node's jobs, or requeue them in Slurm. A release that replaces a driver drains the node either
    #: way. Default: `false`.
    "quarantine_drain",
    #: Report only the nodes that match this selector, as for `kubectl -l`.
    "doctor_node_selector",
    #: A file for one page, with a map of the fleet by state and driver. The page loads nothing and runs no script.
    "doctor_html",
    #: A file for the whole result of the module `fleet_info`.
    "doctor_json",
    #: A file for the support bundle. Its name ends in `.tar.gz` or `.tgz`.
    "doctor_bundle",
    #: Where a driver pod has its root on the host. Default: `/run/nvidia/driver`.
    "doctor_driver_root",
    #: Fail if a node is broken or degraded, or if none is found. Default: `false`.
    "doctor_fail_if_broken",
    #: The GPU nodes' operating systems, as in `ubuntu24.04,rhel9`. A precompiled driver needs the kernel too, as in
    #: `ubuntu24.04/6.8.0-45-generic`.
    "airgap_systems",
    #: `x86_64` or `aarch64`, for the address of NVIDIA's package repository. Default: `x86_64`.
    "airgap_architecture",
    #: A file to write the images to, one a line. With `imageMirror`, each line also has the image's name on the mirror.
    "airgap_images",
    #: The inventory's hosts to run on. `--limit` works too. Default: `all`, and for the doctor all but `localhost`.
    "hosts_pattern",
    #: With `false`, the container toolkit is left alone. Default: `true`.
    "hosts_container_toolkit",
    #: Also install DCGM, keep it in step with the driver, and remove it with the driver. Default: `false`.
    "hosts_dcgm",
    #: Consent to a reboot, for all roles. Default: `false`.
    "hosts_allow_reboot",
    #: Consent to ending GPU processes and restarting what they rely on, for all roles. Default: `false`.
    "hosts_allow_disruption",
    #: The inventory's hosts on which to install the systemd unit. Default: `localhost`.
    "operator_hosts",
)

PLAYBOOK_VARIABLES = (*ROLLOUT_VARIABLES, *PLAN_FILE_VARIABLES, *HOST_ROLLOUT_VARIABLES, *_OTHER_VARIABLES)
