---
ancestor: null
releases:
  0.1.0:
    changes:
      major_changes:
        - An execution environment, job templates and a workflow for AWX.
        - Operands for containers and virtual machines, also on k3s, RKE2, MicroK8s
          and OpenShift.
        - '``imageMirror`` points every image at one registry.'
        - '``src`` reads the chart''s values, a custom resource, a Flux HelmRelease,
          an Argo CD Application or an RKE2 HelmChart.'
        - '``takeover`` adopts what the GPU Operator runs without restarting a driver,
          and ``state: released`` hands it back.'
      release_summary: The first release, with the playbooks ``cluster``, ``upgrade``,
        ``operator``, ``doctor``, ``airgap``, ``hosts`` and ``uninstall``.
    modules:
      - description: List the images and packages that a spec needs
        name: airgap_info
        namespace: ''
      - description: Store a ClusterPolicy and run its operands
        name: cluster_policy
        namespace: ''
      - description: Manage a ComputeDomain and the identity of its daemons
        name: compute_domain
        namespace: ''
      - description: Move nodes to the wanted driver, within a budget
        name: driver_upgrade
        namespace: ''
      - description: Say for each GPU node what it runs, and why it is not serving
        name: fleet_info
        namespace: ''
      - description: Store the GPUCluster and run the DRA stack
        name: gpu_cluster
        namespace: ''
      - description: Gather facts about a host's NVIDIA GPUs, with or without a driver
        name: gpu_facts
        namespace: ''
      - description: Take the GPU work off one node for maintenance, and put it back
        name: gpu_node
        namespace: ''
      - description: Set the MIG mode and instances of a host's GPUs
        name: mig
        namespace: ''
      - description: Give a pool of nodes its own driver
        name: nvidia_driver
        namespace: ''
      - description: Run cluster modules again whenever the cluster changes
        name: replay
        namespace: ''
      - description: Write, clear or await the file that says the driver's daemons
          are up
        name: sentinel
        namespace: ''
      - description: Give a workload a ServiceAccount, without ever seizing somebody
          else's
        name: service_account
        namespace: ''
    objects:
      role:
        - description: Give containers the GPUs
          name: container_toolkit
          namespace: null
        - description: Install, change or remove NVIDIA's driver
          name: driver
          namespace: null
        - description: Bring up the NVLink fabric
          name: fabric_manager
          namespace: null
        - description: Apply a MIG layout, and keep it across reboots
          name: mig
          namespace: null
        - description: Install, update or remove the GPU Operator's operands
          name: operands
          namespace: null
        - description: Keep a cluster's GPU operands converged until it is stopped
          name: operator
          namespace: null
        - description: Say whether CUDA works, and keep that true
          name: sentinel
          namespace: null
    plugins:
      filter:
        - description: Turn the result of fleet_info into one HTML page
          name: fleet_page
          namespace: null
      inventory:
        - description: The GPU nodes of a Kubernetes cluster
          name: nodes
          namespace: null
    release_date: '2026-12-26'
  0.2.0:
    changes:
      breaking_changes:
        - Doctor - ``doctor_fail_if_broken`` fails for more nodes. A node is ``degraded``
          if a GPU has a fault, its NFD worker is not ready, an operand is paused,
          or it offers fewer GPUs than were counted. If the last is on purpose, label
          it ``gpufleet.nvidia/ignore-gpu-count=true``. A node that has waited past
          a limit is ``broken`` instead of ``starting``.
        - Doctor - a node's ``link`` is that of the root cause, and can also be ``gpu``
          or ``mig``. A node is ``off`` while NVSentinel has cordoned it or an autoscaler
          removes it. With DRA, ``allocatable`` leaves out tainted devices. In your
          playbooks, test the new ``reason``.
        - Doctor - the option ``hosts`` of ``fleet_info`` needs facts from this release's
          ``gpu_facts``. If they come from a fact cache, gather them again.
        - Hosts - ``ignore_errors`` has no effect on the roles. Put them in a ``block``
          with a ``rescue``.
        - Hosts - ``upgrade`` drains a host that runs slurmd in Slurm, and waits for
          its jobs. To drain it yourself, set ``upgrade_scheduler=none``. A host with
          both a kubelet and slurmd is refused until you set ``upgrade_scheduler``.
        - Hosts - a host is not ready with a GPU that needs a reset, has a failed
          row remap or has fallen off the bus. The sentinel says ``NotReady`` after
          such an Xid, and restarts nothing. Reset or replace the GPU.
        - Hosts - a role no longer reboots under a GPU job that it would otherwise
          leave alone. To allow that, set ``hosts_allow_disruption``.
        - Hosts - the ``driver`` role refuses the precompiled rpms of more vendors,
          such as Google's and AlmaLinux's. Keep them with ``driver_state=unmanaged``.
        - Hosts - the first host is upgraded alone whatever ``upgrade_serial`` is,
          and idle hosts go before busy ones. Set ``upgrade_order`` for a fixed order.
          A node's ``upgradePolicy`` now applies to its host's upgrade too.
        - Playbooks - a cluster task that is delegated and has vaulted values needs
          a connection with pipelining. Otherwise, run it on localhost.
        - Playbooks - a preview of ``hosts`` or ``upgrade`` fails at its end if the
          real run would be refused. Give it the same consent as the real run.
        - Playbooks - an unknown extra variable is refused if it has one of the collection's
          prefixes, such as ``driver_`` or ``upgrade_``, or nearly matches a known
          one. Rename it, or move it to the inventory. An ``upgrade_*`` limit that
          a playbook would ignore is refused too. So is ``-e @values.yaml``, whose
          values were ignored; write ``-e operands_src=values.yaml``.
        - Playbooks - deleting a ClusterPolicy, a GPUCluster or an NVIDIADriver whose
          finalizer was removed by hand leaves the operands running. Run the ``uninstall``
          playbook to remove them.
        - Playbooks - messages and task names have changed. If you match a message,
          test the ``reason`` in ``conditions`` instead. If you give a task's name
          to ``--start-at-task``, look it up again.
        - Playbooks - the variable ``rollback`` is no longer read, and is refused
          as an extra variable. Rename it to ``upgrade_rollback``.
        - Playbooks - when the role ``operands`` fails, its message may only refer
          to the lines above it. In a ``rescue``, read ``operands_result.msg`` and
          ``operands_result.reasons`` instead of ``ansible_failed_result``. ``reasons``
          and ``summary`` merge nodes with the same cause, and ``conditions`` has
          each of them.
        - Takeover - ``operands_state=released`` switches ``autoUpgrade`` off. Its
          summary has the commands that start the GPU Operator and switch it on again.
          If 0.1.0 took the cluster over, switch it on only when the nodes may be
          drained.
        - Takeover - what a file leaves out no longer gets the collection's defaults.
          To get them, run once with ``operands_reset_defaults=true``.
        - Upgrades - a node with a fatal GPU fault is held, and the run succeeds without
          it. Quarantine it, or give it the annotation ``nvidia.com/gpu-driver-upgrade-requested=true``.
        - Upgrades - a pod with ``karpenter.sh/do-not-disrupt`` is no longer evicted,
          unless ``upgradePolicy.podDeletion.force`` is set.
        - Upgrades - after an upgrade with a node selector, the ``cluster`` playbook
          and the operator leave the other nodes alone. To finish, run ``upgrade``
          without a selector. Of two runs with different selectors, the later one
          sets the scope.
        - Upgrades - an evicted job that lands on another outdated node holds that
          node, and the run succeeds without it. To evict jobs node by node as before,
          set ``upgradePolicy.jobs.together`` to ``false`` and raise ``jobs.maxInterruptions``.
        - Upgrades - deleting a failed node no longer lets an upgrade go on. Run ``upgrade``
          with ``upgrade_state=running``. After a rollback, only the ``upgrade`` playbook
          tries the same driver again.
        - Values - a misspelt key that is meant to switch the driver or the toolkit
          off, such as ``driver.enable``, is refused even with ``strict=false``. So
          is a ConfigMap that the device plugin, the MIG manager or the DCGM exporter
          would reject. Correct what the message names. A spec that is stored already
          stays in force.
        - Values - a pinned image that is too old for its pod or for CDI is refused.
          A stored spec with one is still reconciled, but the run fails. Raise or
          remove the pin, or set ``cdi.enabled`` to ``false`` where the message offers
          that.
        - Values - values that cannot be read are refused even with ``strict=false``,
          where the defaults used to take their place and could deploy a driver. That
          includes a chart in a directory of your own, and values under an unknown
          key or under ``metadata``. Give the output of ``helm get values``, or one
          file with all the values.
      bugfixes:
        - Doctor - a node is no longer ``broken`` for containers that a reboot has
          ended, or while its driver is being validated or its plugin has just started.
          The validator is no longer blamed for the device plugin.
        - Hosts - an A100 or A30 needs no reboot for a new MIG mode, and the named
          MIG layouts know further B200 and GB300 models.
        - Hosts - in ``gpu_facts``, ``memory.used`` agrees with ``nvidia-smi``, and
          Fermi and some Pascal GPUs get the right generation.
        - Hosts - the ``driver`` role installs the compilers, libraries and kernel
          modules that NVIDIA's packages omit, and ``airgap_info`` lists them.
        - Hosts - the ``driver`` role refuses a retired branch whose packages would
          install a newer one. It refuses a driver only if none of the host's GPUs
          can run it, and a Kepler card beside newer GPUs no longer makes branch 470
          the default.
        - Hosts - the refusal under Secure Boot names commands that work with DKMS
          before 3.1.0.
        - Operands - a ComputeDomain without ``numNodes`` becomes ready on a cluster
          that has NVIDIA's CRD.
        - Operands - a dead node no longer stops the update of an operand on all other
          nodes.
        - Operands - a foreground deletion of a ClusterPolicy or an NVIDIADriver no
          longer takes the drivers from under jobs.
        - Operands - a kubelet that briefly reports an unknown runtime restarts no
          operand, and another NFD's vanishing labels do not deploy ours.
        - Operands - installs and upgrades work where admission points images at a
          mirror.
        - Operands - kernels that differ only in their architecture get a DaemonSet
          each, and their inventory groups stay distinct.
        - Operands - the MIG manager and the MPS daemon restart only on nodes without
          GPU jobs, and the vGPU device manager not under virtual machines.
        - Operands - the empty deploy labels that NVIDIA's driver manager writes no
          longer keep a cluster from being ready, and an uninstall removes them.
        - Playbooks - a run fails if somebody replaces its spec meanwhile, and every
          module refuses to write to a cluster that a newer release runs.
        - Playbooks - kubeconfigs work with an older CA on Python 3.13, a SOCKS proxy
          or several files, and a failing exec plugin is named.
        - Playbooks - the ``operator`` role honours a ``kubeconfig`` or a ``context``
          in ``module_defaults``.
        - Takeover - after ``released``, the GPU Operator restarts no driver and evicts
          no job, and ``helm upgrade`` and ``helm uninstall`` work.
        - Takeover - it accepts v25.3 with GDRCopy or GDS, v24.9 with ``useOpenKernelModules``,
          and a node in mid-upgrade. Pools from before v26.7 keep the ``upgradePolicy``
          that they had from the ClusterPolicy. Its preview names the MIG manager's
          pods that restart.
        - Upgrades - a change to the files of ``driver.certConfig`` or ``driver.repoConfig``
          no longer calls for a driver upgrade.
        - Upgrades - a node is not cordoned, and an operand not updated, if admission
          would refuse the new pod.
        - Upgrades - a node that ``gpu_node`` has drained stays drained through a
          reboot. If it is drained already, run ``gpu_node``, ``driver_upgrade`` or
          the operator before you reboot it.
        - Upgrades - a node that somebody uncordons in mid-upgrade is cordoned again
          while it has no validated driver.
        - Upgrades - jobs that keep NVIDIA's driver manager failing are named, and
          an upgrade drains their node.
        - Upgrades - pods that get a GPU through DRA's extended resources or through
          another device plugin are found and evicted.
        - Upgrades - pods under a PodDisruptionBudget are evicted before a node's
          other jobs, and a preview names a budget that they exceed.
        - Values - ``driver.nvidiaDriverCRD.nodeSelector`` restricts a new pool of
          the chart's, as in the charts before v26.7.
        - Values - a misspelt ``driver.enabled`` is no longer taken for ``driver.nvidiaDriverCRD.enabled``.
          The errors for a dotted key, a ``Chart.yaml`` and wrong indentation name
          the cause.
        - Values - an earlier name of an image without a version, such as ``gpu-operator-validator``,
          or an earlier version without its name, no longer gives an image that NVIDIA
          has not published.
      major_changes:
        - Hosts - a driver upgrade is a rollout too, in Kubernetes, in Slurm or without
          a scheduler. The new ``maintain`` playbook runs your tasks, a MIG layout
          or a reboot in the same way. ``upgrade_health_checks`` tests a host before
          it returns.
        - Hosts - the ``driver`` role installs Ubuntu's signed, precompiled modules
          where they are installed already, where Secure Boot would reject what DKMS
          builds, or where ``driver_build`` says so. ``driver_state=unmanaged`` keeps
          a driver from a runfile or a vendor's image.
        - Operator - it exports metrics on nodes and rollouts. Where the Prometheus
          Operator's CRDs exist, its Deployment comes with a ServiceMonitor, alerts
          and a Grafana dashboard, unless ``operator_monitoring`` is ``false``.
        - Operator - it reads the cluster from a cache that watches feed, and so does
          a long upgrade. On thousands of nodes, neither lists nodes and pods for
          each step or for other tools' writes.
        - Playbooks - a run prints its cluster, its progress and one summary, as plain
          text within 120 columns. Long work shows a count and an estimate. A failure
          gives its cause, what has changed and the next step, and nodes or hosts
          with the same cause share a line.
        - Sick GPUs - the doctor names a GPU's fault with its Xid and NVIDIA's action.
          The new ``quarantine`` playbook takes the node out of service and releases
          it, and upgrades go round it. With ``operator_quarantine``, the operator
          cordons such a node by itself.
        - Takeover - it keeps every version and setting that your file does not name,
          also on later runs.
        - Upgrades - a driver upgrade is stored as a ``GPURollout``, which playbooks,
          AWX and the operator share. It has ``waves``, ``soak``, ``maxFailures``,
          ``windows`` and ``freezes``, and ``upgrade_state`` pauses, resumes or aborts
          it.
        - Upgrades - a job's nodes go together, and each job is interrupted once at
          most. ``upgradePolicy.jobs`` has the settings, including a notice before
          the eviction.
        - Upgrades - a node returns from an upgrade or from ``gpu_node`` only with
          its MIG layout and all of its GPUs, and once ``upgradePolicy.healthChecks``
          have passed.
        - Upgrades - a preview prints a plan with each job's outcome, the waves and
          an estimate. ``upgrade_plan_out`` and ``upgrade_html`` save it, and ``upgrade_plan``
          keeps the rollout to it. AWX's approval workflow does so too.
      minor_changes:
        - Doctor - ``doctor_bundle`` writes an archive for a support case, with secrets
          masked.
        - Doctor - it names the root cause, quotes its event, and gives the setting
          or the command that comes next. Modules that wait, and a resource's status,
          give the same cause.
        - Doctor - it reports hosts that are no Kubernetes nodes, with their state
          in Slurm, and needs no kubeconfig for them.
        - Hosts - ``gpu_facts`` has ``working_gpus``, each GPU's ``recovery_action``,
          and the Xids since the boot in ``kernel_log``.
        - Hosts - ``hosts_dcgm`` adds the new role ``dcgm`` to the ``hosts`` playbook.
          ``driver_peermem`` loads ``nvidia_peermem``.
        - Hosts - a preview, a run with nothing to do and a rollout on a large inventory
          run fewer tasks.
        - Hosts - the roles consist of ordinary tasks, templates and handlers, and
          their modules are public.
        - Playbooks - ``operands_context`` and ``operands_kubeconfig`` choose the
          cluster. A run names its context and server, and modules return them as
          ``cluster``.
        - Playbooks - ``operands_max_unready``, and the modules' ``max_unready``,
          let a run succeed while a few nodes are down.
        - Playbooks - results have ``conditions``, which give each wait, blocker and
          failure with a ``reason`` for programs. A resource's status has them as
          ``details``.
        - Playbooks - runs, plans, the host roles and the doctor name a driver branch
          at or near its end of life, a version that lacks a security fix, and a combination
          that is known to go wrong. Runs warn of a server that TLS does not verify.
        - Playbooks - with ``--diff``, a new or deleted object and a new file on a
          host are one line each. ``-v`` shows them whole.
        - Upgrades - ``upgradePolicy.waitForCompletion.maxWaiting`` lets further nodes
          run empty while their jobs finish. ``upgradePolicy.gpuResources`` says which
          resource names mean a GPU.
        - Upgrades - a node in progress is protected from cluster-autoscaler and Karpenter,
          and has Kubernetes' maintenance conditions. A node that they are removing,
          or that kured is rebooting, is passed over.
        - Upgrades - a node whose GPUs cannot run the new driver, such as a V100 with
          branch 595, keeps its driver and its jobs. The other nodes or hosts go on,
          and the run then fails for it.
        - Upgrades - a preview counts the operands' pods in ``impact.restarts``, and
          has ``waits_for`` and ``refusals``. The modules that store a spec take an
          upgrade's limits as ``rollout``.
        - Upgrades - a rollback restores all of the driver's settings, works beside
          the operator, and no longer needs ``wait``.
        - Upgrades - one driver is replaced until one has succeeded, whatever ``maxParallelUpgrades``
          says. Upgraded nodes are watched while the rollout lasts. While it is halted,
          a node that joins gets the last good driver.
        - Values - ``src`` also reads the files of Fleet, Helmfile, Kustomize, Cluster
          API, Crossplane, an Argo CD ApplicationSet and similar tools, and a ConfigMap
          of values.
        - Values - every image that a chart from v24.9.0 on deploys gets the pod that
          it needs, with CDI on or off.
        - Values - the CRDs refuse invalid names, labels, images and quantities. While
          a stored spec has another mistake, the last valid one is served.
        - Values - the keys of every chart since v1.7 are accepted, and a retired
          one gives a warning. So does a top-level key that resembles none of the
          chart's, which used to be refused.
      release_summary: "Upgrades become stored rollouts that know about jobs, also\
        \ on hosts and in Slurm. Sick GPUs are found and quarantined. The manual\n\
        begins with guides, in ``docs/guides``.\n\nTo upgrade from 0.1.0, take these\
        \ steps in order. None of them restarts a driver or evicts a job. An upgrade\
        \ that is under way goes on.\n\n1. Read the breaking changes below, and correct\
        \ the variables and files that they name.\n2. Install the collection with\
        \ ``--force``, and then its ``meta/requirements.txt`` again. Do that wherever\
        \ Ansible runs, including the\n   host of an operator's unit. Hosts to which\
        \ you delegate cluster tasks need the new Python packages too.\n3. If you\
        \ run the operator as a Deployment, build and push its image for 0.2.0.\n\
        4. If your credentials are narrower than ``cluster-admin``, let them read\
        \ and write ``gpurollouts.gpufleet.nvidia``, and create that CRD.\n   Also\
        \ let them create Events in ``default``, patch ``nodes/status``, create pods\
        \ and get ``pods/log`` in the operands' namespace, and\n   list ``nodefeatures``\
        \ and the owners of GPU pods, such as Jobs and JobSets. ``jobs.notice`` needs\
        \ to patch the jobs' pods.\n5. Run the ``cluster`` playbook with ``--check``,\
        \ and then without. It updates the CRDs and every object's owners. With the\
        \ default images,\n   no pod restarts. If you pin an older image, its pod\
        \ may restart once, and the preview names it. From then on, 0.1.0 refuses\
        \ to write\n   to this cluster, and so does its operator.\n6. For a Deployment,\
        \ run the ``operator`` playbook with the new ``operator_image``, which also\
        \ grants the new permissions. For a unit, run\n   that playbook again, which\
        \ restarts it.\n7. In AWX, build the execution environment for 0.2.0, copy\
        \ ``awx/`` into your project again, and run ``awx/configure.yml`` with the\
        \ new image.\n8. On hosts, run the ``hosts`` playbook with ``--check``, and\
        \ then without. It rewrites the collection's files and restarts\n   ``gpufleet-sentinel.service``,\
        \ which says ``NotReady`` for a moment. It reloads no driver and reboots no\
        \ host.\n9. Delete ``~/.cache/gpufleet/bytecode``, which is no longer used.\n"
      security_fixes:
        - A file such as ``tasks/summary.yml`` under the current directory no longer
          runs in place of one of the collection's.
        - A kubeconfig's ``as``, ``as-groups``, ``as-uid`` and ``as-user-extra`` are
          honoured.
        - A vaulted ``src`` and a kubeconfig's keys are no longer written to temporary
          files.
        - Output hides values from a vaulted file or variable, a proxy's password
          with a slash, the password of a mirror that is being replaced, and the query
          of a signed URL in a quoted event.
        - The size limit on input counts each use of a YAML alias.
    fragments:
      - 0.2.0.yml
    modules:
      - description: Add NVIDIA's runtime to containerd, CRI\-O, Docker, k3s and RKE2
        name: container_runtime
        namespace: ''
      - description: Choose the container toolkit's packages, and plan the runtimes'
          settings
        name: container_toolkit_plan_info
        namespace: ''
      - description: Choose DCGM's packages for the driver, and plan its host engine
        name: dcgm_plan_info
        namespace: ''
      - description: Hold the driver's packages at one version
        name: driver_lock
        namespace: ''
      - description: Build, unload or load the driver's kernel modules
        name: driver_modules
        namespace: ''
      - description: Choose a matched set of driver packages, and plan its installation
        name: driver_plan_info
        namespace: ''
      - description: Plan how Fabric Manager and IMEX run
        name: fabric_manager_plan_info
        namespace: ''
      - description: Find who holds a GPU, and refuse to disrupt them or stop them
        name: gpu_holders
        namespace: ''
      - description: Stop the services that hold the GPUs, and start the same ones
          again
        name: gpu_services
        namespace: ''
      - description: Plan a change of the MIG layout
        name: mig_plan_info
        namespace: ''
      - description: Download packages that a lock holds back, without lifting the
          lock
        name: package_download
        namespace: ''
      - description: Record work that a killed run would leave undone
        name: pending_work
        namespace: ''
      - description: Report the driver rollouts, with their progress and an estimate
          of their end
        name: rollout_info
        namespace: ''
      - description: Plan the unit that reports whether CUDA works
        name: sentinel_plan_info
        namespace: ''
      - description: Wait until the driver, the NVLink fabric or CUDA works
        name: wait_for_gpus
        namespace: ''
    objects:
      role:
        - description: Install and run DCGM
          name: dcgm
          namespace: null
    plugins:
      filter:
        - description: Turn the plan of an upgrade into one HTML page
          name: plan_page
          namespace: null
    release_date: '2027-01-01'
