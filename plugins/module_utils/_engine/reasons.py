"""This module lists the reasons that a Condition can have.

docs/reference/reasons.md is generated from the comments. A plain one begins a group. The `#:` comment of a reason gives
its meaning, whether waiting helps, and the next step.
"""

from __future__ import annotations

from enum import StrEnum


class Reason(StrEnum):
    """Results and the stored status publish these values, so they never change."""

    # These are about the input, the run and the API server.
    #: An option, a file or the controller's setup was refused.
    #: Waiting does not help. Correct what the message names.
    INVALID_INPUT = "InvalidInput"
    #: A stored resource is not valid.
    #: Waiting does not help. Correct it with `kubectl edit`, or run with your file.
    INVALID_STORED_SPEC = "InvalidStoredSpec"
    #: The change is not possible in place.
    #: Waiting does not help. Replace the resource, as the message describes.
    IMMUTABLE_FIELD = "ImmutableField"
    #: Somebody stored another spec during the run.
    #: Waiting does not help. Find out whose spec is right, and run again.
    SPEC_REPLACED = "SpecReplaced"
    #: The plan was made for another cluster, another spec or other options.
    #: Waiting does not help. Preview again, and give the new plan.
    PLAN_MISMATCH = "PlanMismatch"
    #: In check mode, there are changes to make first.
    #: Waiting does not help. Run without `--check`.
    CHANGES_PENDING = "ChangesPending"
    #: The API server failed or refused a request, even after retries.
    #: Waiting may help. Read its answer in the message, and run again.
    API_ERROR = "ApiError"
    #: The credentials lack a permission.
    #: Waiting does not help. Grant the verb and the resource that the message names.
    ACCESS_DENIED = "AccessDenied"
    #: Another controller keeps reverting a write.
    #: Waiting does not help. Stop that controller, or have it leave the field alone.
    WRITE_CONFLICT = "WriteConflict"
    #: A newer release of the collection runs the cluster.
    #: Waiting does not help. Upgrade the collection here.
    NEWER_RELEASE = "NewerRelease"
    #: This instance of the operator does not hold the Lease.
    #: Waiting helps. It takes over if the leader stops.
    NOT_LEADER = "NotLeader"
    #: The operator hit a bug.
    #: Waiting does not help. Report it, with the operator's log.
    INTERNAL_ERROR = "InternalError"

    # These are about one object.
    #: Something that you named does not exist.
    #: Waiting does not help. Create it, or correct the name.
    NOT_FOUND = "NotFound"
    #: The name is taken.
    #: Waiting does not help. Choose another name, or remove the object.
    ALREADY_EXISTS = "AlreadyExists"
    #: The object is being deleted.
    #: Waiting helps. If it stays, look at its finalizers.
    TERMINATING = "Terminating"
    #: A finalizer still holds the object.
    #: Waiting helps. If it stays, see that the finalizer's controller runs.
    FINALIZER_PENDING = "FinalizerPending"
    #: The object is no longer wanted, and pods still use it.
    #: Waiting may help. It is removed once those pods are gone.
    IN_USE = "InUse"
    #: The object belongs to somebody else.
    #: Waiting does not help. Use another name, or remove the object.
    OWNED_BY_OTHER = "OwnedByOther"
    #: The cluster lacks a kind or a feature, or does not serve it yet.
    #: Waiting may help. Install the CRD or enable the feature that the message names.
    API_NOT_SERVED = "ApiNotServed"
    #: The object's controller has yet to act.
    #: Waiting helps. If it stays, see that the controller runs.
    CONTROLLER_PENDING = "ControllerPending"
    #: No controller runs for the ComputeDomain.
    #: Waiting does not help. Install the DRA driver, with a GPUCluster.
    CONTROLLER_MISSING = "ControllerMissing"

    # These are about the custom resources, and other operators.
    #: Another ClusterPolicy or GPUCluster is in force.
    #: Waiting does not help. Change that one, or uninstall it first.
    OTHER_POLICY_IN_FORCE = "OtherPolicyInForce"
    #: An NVIDIADriver gets no node.
    #: Waiting does not help. Set `driver.useNvidiaDriverCRD`, or do what the message says.
    POOL_INACTIVE = "PoolInactive"
    #: Several NVIDIADrivers select the same node.
    #: Waiting does not help. Narrow a `nodeSelector`.
    CONFLICTING_NODE_SELECTOR = "ConflictingNodeSelector"
    #: The settings of the driver or the vGPU manager do not work on the node's system.
    #: Waiting does not help. Change the setting, or give the node a pool of its own.
    OS_UNSUPPORTED = "OsUnsupported"
    #: The change would take something from under running GPU pods.
    #: Waiting may help. Let the pods finish, or set `force`.
    GPUS_IN_USE = "GpusInUse"
    #: NVIDIA's GPU Operator runs.
    #: Waiting does not help. Take over with `operands_takeover=true`.
    GPU_OPERATOR_RUNNING = "GpuOperatorRunning"
    #: The objects still belong to the GPU Operator.
    #: Waiting does not help. Take over with `operands_takeover=true`.
    MANAGED_BY_GPU_OPERATOR = "ManagedByGpuOperator"
    #: Flux, Argo CD or OLM would start the GPU Operator again.
    #: Waiting does not help. Suspend the object that the message names.
    MANAGED_BY_GITOPS = "ManagedByGitOps"
    #: This install cannot be taken over.
    #: Waiting does not help. Correct what the message names, and run again.
    TAKEOVER_UNSUPPORTED = "TakeoverUnsupported"
    #: Your file describes another driver than the one that runs.
    #: Waiting does not help. Take over first, and change the driver afterwards.
    TAKEOVER_WOULD_UPGRADE = "TakeoverWouldUpgrade"
    #: Too few nodes have joined the ComputeDomain.
    #: Waiting helps. Start the job whose pods claim its channel.
    DOMAIN_NOT_READY = "ComputeDomainNotReady"

    # These are advice on versions. Only the first two can block a node.
    #: The node's GPUs cannot run that branch, or are unknown and may not.
    #: Waiting does not help. Give the node a pool on the branch that the message names.
    DRIVER_UNSUPPORTED = "DriverUnsupported"
    #: The node's GPUs cannot run that type of kernel modules.
    #: Waiting does not help. Choose `auto`, or the other type.
    KERNEL_MODULES_UNSUPPORTED = "KernelModulesUnsupported"
    #: The driver's branch gets no more fixes.
    #: Waiting does not help. Move to a branch that the message names.
    END_OF_LIFE = "EndOfLife"
    #: The driver's branch ends within 90 days.
    #: Waiting does not help. Plan a move to a branch that the message names.
    END_OF_LIFE_NEAR = "EndOfLifeNear"
    #: The driver, the toolkit, DCGM or its exporter lacks the fixes of one of NVIDIA's security bulletins.
    #: Waiting does not help. Move to the version that the message names.
    BELOW_SECURITY_FLOOR = "BelowSecurityFloor"
    #: The node has a combination that is known to go wrong.
    #: Waiting does not help. Follow the message.
    KNOWN_ISSUE = "KnownIssue"
    #: An older branch gives up a version of CUDA, also in a rollback.
    #: Waiting does not help. Check that your jobs do not need that version.
    CUDA_DOWNGRADE = "CudaDowngrade"

    # These say why a pod is not ready, or why a node has none.
    #: The pod is about to be created.
    #: Waiting helps.
    POD_PENDING = "PodPending"
    #: The pod is starting.
    #: Waiting helps.
    POD_STARTING = "PodStarting"
    #: The pod is stopping.
    #: Waiting helps. If it stays, look at its node and its finalizers.
    POD_TERMINATING = "PodTerminating"
    #: The pod has passed the time limit for its start, or an Event keeps saying why it cannot start.
    #: Waiting does not help. Read the Event or the log that the message names.
    POD_STUCK = "PodStuck"
    #: The kubelet has refused or evicted the pod.
    #: Waiting does not help. Free what the node lacks, such as disk or memory.
    POD_REJECTED = "PodRejected"
    #: The pod is from an older template.
    #: Waiting may help. A rolling update replaces it. With `OnDelete`, delete it.
    POD_OUTDATED = "PodOutdated"
    #: The pod's controller cannot create it.
    #: Waiting does not help. Satisfy the quota, webhook or policy that the message names.
    POD_CREATION_FAILED = "PodCreationFailed"
    #: No node fits the pod.
    #: Waiting may help. Read the scheduler's reason in the message.
    UNSCHEDULABLE = "Unschedulable"
    #: A taint keeps the pod off the node.
    #: Waiting does not help. Add it to `daemonsets.tolerations`, or remove it.
    UNTOLERATED_TAINT = "UntoleratedTaint"
    #: An affinity that was added by hand keeps the pod off the node.
    #: Waiting does not help. Remove it from the DaemonSet.
    EXCLUDED_BY_AFFINITY = "ExcludedByAffinity"
    #: An image cannot be pulled.
    #: Waiting does not help. Check its tag, the mirror and the pull secrets.
    IMAGE_PULL_FAILED = "ImagePullFailed"
    #: A container keeps failing.
    #: Waiting may help. Read its log with the command in the message.
    CONTAINER_FAILED = "ContainerFailed"
    #: The operand's deploy label is paused.
    #: Waiting helps. If it stays, the doctor gives the command that lifts the pause.
    OPERAND_PAUSED = "OperandPaused"
    #: The pod waits for the node's driver.
    #: Waiting helps. If it stays, run the doctor.
    WAITING_FOR_DRIVER = "WaitingForDriver"
    #: The pod waits for Fabric Manager or another of the driver's daemons.
    #: Waiting helps. If it stays, read Fabric Manager's log.
    WAITING_FOR_DRIVER_DAEMONS = "WaitingForDriverDaemons"
    #: The pod waits for the container toolkit.
    #: Waiting helps. If it stays, run the doctor.
    WAITING_FOR_TOOLKIT = "WaitingForToolkit"
    #: The pod waits for the container runtime to know NVIDIA's runtime.
    #: Waiting helps. If it stays, run the doctor.
    WAITING_FOR_RUNTIME_HANDLER = "WaitingForRuntimeHandler"
    #: The pod waits for the node to offer GPUs.
    #: Waiting helps. If it stays, read the device plugin's log.
    WAITING_FOR_DEVICE_PLUGIN = "WaitingForDevicePlugin"
    #: The pod waits for its DRA claim.
    #: Waiting helps. If it stays, read the log of the DRA driver's plugin.
    WAITING_FOR_CLAIM = "WaitingForClaim"

    # These say why a node's upgrade has not started.
    #: The node has another driver than the wanted one.
    #: Waiting may help. Run the `upgrade` playbook, unless a rollout is under way.
    UPGRADE_REQUIRED = "UpgradeRequired"
    #: The node is outdated, and has the label `nvidia.com/gpu-driver-upgrade.skip=true`.
    #: Waiting does not help. Remove the label when it may be upgraded.
    UPGRADE_SKIPPED = "UpgradeSkipped"
    #: A failure has halted the pool's rollout.
    #: Waiting does not help. Correct the cause, roll back, or accept it with `upgrade_state=running`.
    UPGRADE_HALTED = "UpgradeHalted"
    #: `maxParallelUpgrades` leaves no slot.
    #: Waiting may help. If blocked or failed nodes hold the slots, see to those.
    MAX_PARALLEL_UPGRADES = "MaxParallelUpgrades"
    #: `maxUnavailable` leaves no slot.
    #: Waiting may help. Bring back or quarantine the nodes that are down, or raise the limit.
    MAX_UNAVAILABLE = "MaxUnavailable"
    #: A canary comes first.
    #: Waiting may help. If the canary cannot start, see its own reason.
    WAITING_FOR_CANARY = "WaitingForCanary"
    #: A node that `upgrade_order` puts first cannot start.
    #: Waiting does not help. See that node's reason, or change the order.
    WAITING_FOR_ORDER = "WaitingForOrder"
    #: The run has ended before the node's turn.
    #: Waiting does not help. Run again.
    LEFT_FOR_NEXT_RUN = "LeftForNextRun"
    #: The driver's DaemonSet does not have the stored spec yet.
    #: Waiting does not help. Run the `cluster` playbook, which updates it or says why it cannot.
    DAEMON_SET_OUTDATED = "DaemonSetOutdated"
    #: Admission would refuse a new pod, as a dry run shows.
    #: Waiting does not help. Set `psa.enabled`, or satisfy the policy that the message names.
    ADMISSION_DENIED = "AdmissionDenied"
    #: No node has succeeded yet, so only one may go.
    #: Waiting helps. If that node is blocked, see its reason.
    WAITING_FOR_FIRST_NODE = "WaitingForFirstNode"
    #: The wave before has not ended.
    #: Waiting may help. If one of its nodes is blocked, see its reason.
    WAITING_FOR_WAVE = "WaitingForWave"
    #: The last wave has to stay healthy for `soak`.
    #: Waiting helps.
    SOAKING = "Soaking"
    #: A node that has the new driver is no longer ready.
    #: Waiting may help. Run the doctor for that node.
    UPGRADED_NODE_UNHEALTHY = "UpgradedNodeUnhealthy"

    # These hold a node back on purpose, which is no failure.
    #: The rollout's selector leaves the node out.
    #: Waiting does not help. Run `upgrade` with a wider selector, or with none.
    OUT_OF_SCOPE = "OutOfScope"
    #: No window is open.
    #: Waiting helps. The operator starts in the next window. Without it, run `upgrade` then.
    OUTSIDE_WINDOW = "OutsideWindow"
    #: A freeze is in force.
    #: Waiting helps. The operator goes on after it. Without it, run `upgrade` then.
    FROZEN = "Frozen"
    #: Somebody has paused the rollout.
    #: Waiting does not help. Resume with `upgrade_state=running`.
    ROLLOUT_PAUSED = "RolloutPaused"
    #: Somebody has aborted the rollout.
    #: Waiting does not help. Run `upgrade` to begin a new one.
    ROLLOUT_ABORTED = "RolloutAborted"
    #: An autoscaler is removing the node, or kured is rebooting it.
    #: Waiting helps.
    NODE_PASSED_OVER = "NodePassedOver"
    #: A job on the node, or on one that goes with it, has reached `jobs.maxInterruptions`.
    #: Waiting helps. Run again once the job has ended, or raise the limit.
    JOB_ALREADY_INTERRUPTED = "JobAlreadyInterrupted"
    #: One of the node's jobs also runs on a node that is held for a fatal GPU fault.
    #: Waiting may help. Let the job end, or quarantine and drain that node.
    JOB_ON_SICK_NODE = "JobOnSickNode"
    #: One of the node's jobs also runs on a quarantined node.
    #: Waiting may help. Let the job end, or drain that node with `quarantine_drain`.
    JOB_ON_QUARANTINED_NODE = "JobOnQuarantinedNode"
    #: The approved plan lacks a job on the node, or on one that goes with it.
    #: Waiting helps. Run again once the job has ended, or approve a new plan.
    JOB_NOT_APPROVED = "JobNotApproved"
    #: The approved plan lacks the node.
    #: Waiting does not help. Approve a new plan.
    NODE_NOT_APPROVED = "NodeNotApproved"

    # These say what holds up a drain.
    #: `waitForCompletion` lets the node's pods finish, or Slurm's jobs still run.
    #: Waiting helps.
    WAITING_FOR_JOBS = "WaitingForJobs"
    #: The job has been told of its eviction, and `jobs.notice` runs.
    #: Waiting helps.
    JOB_NOTIFIED = "JobNotified"
    #: A PodDisruptionBudget protects a pod.
    #: Waiting may help. Let the pod finish, or relax the budget.
    POD_DISRUPTION_BUDGET = "PodDisruptionBudget"
    #: The API server or a webhook refused an eviction.
    #: Waiting may help. Read its answer in the message.
    EVICTION_REFUSED = "EvictionRefused"
    #: A DaemonSet's pod or a static pod uses a GPU.
    #: Waiting does not help. Stop it, or have its DaemonSet select on `nvidia.com/gpu.deploy.client`.
    POD_BOUND_TO_NODE = "PodBoundToNode"
    #: An evicted pod tolerates the cordon, and has come back.
    #: Waiting does not help. Remove its toleration, or stop it.
    POD_RETURNED = "PodReturned"
    #: A pod can reach a GPU without requesting one.
    #: Waiting does not help. Stop it, or have `upgradePolicy.drain` select it.
    UNDECLARED_GPU_USE = "UndeclaredGpuUse"
    #: Nothing would start the pod again.
    #: Waiting may help. Let it finish, delete it, or set `podDeletion.force`.
    POD_WITHOUT_CONTROLLER = "PodWithoutController"
    #: An eviction would lose the pod's `emptyDir`.
    #: Waiting may help. Let it finish, or set `podDeletion.deleteEmptyDir`.
    POD_HAS_EMPTY_DIR = "PodHasEmptyDir"
    #: The pod has the annotation `karpenter.sh/do-not-disrupt`.
    #: Waiting may help. Let it finish, remove the annotation, or set `podDeletion.force`.
    DO_NOT_DISRUPT = "DoNotDisrupt"

    # These are about an upgrade that has started.
    #: The node is in mid-upgrade.
    #: Waiting helps. If no run or operator is at work, run `upgrade`.
    UPGRADE_IN_PROGRESS = "UpgradeInProgress"
    #: The node's upgrade has failed, at once or later.
    #: Waiting does not help. Correct the cause and run again, or roll back.
    UPGRADE_FAILED = "UpgradeFailed"
    #: A health check has not finished.
    #: Waiting helps.
    HEALTH_CHECK_RUNNING = "HealthCheckRunning"
    #: The run restored the earlier driver after a failure.
    #: Waiting does not help. Take the bad driver out of your file.
    ROLLED_BACK = "RolledBack"
    #: `gpu_node` has drained the node.
    #: Waiting does not help. Set it to `serving` when the work is done.
    UNDER_MAINTENANCE = "UnderMaintenance"
    #: Jobs keep NVIDIA's driver manager from unloading the old driver.
    #: Waiting does not help. Stop them, or run `upgrade`, which drains the node.
    KERNEL_MODULE_IN_USE = "KernelModuleInUse"

    # These are about a playbook's work on a host.
    #: The playbook is running a step on the host.
    #: Waiting helps.
    HOST_STEP_RUNNING = "HostStepRunning"
    #: The playbook has yet to store the host's progress, or to tell Slurm.
    #: Waiting helps.
    HOST_SYNCING = "HostSyncing"
    #: The host is rebooting, or its daemons are starting.
    #: Waiting helps.
    WAITING_FOR_HOST = "WaitingForHost"
    #: The host does not answer.
    #: Waiting may help. Bring it back, quarantine it, or leave it out with `--limit`.
    HOST_UNREACHABLE = "HostUnreachable"
    #: The host's work is unfinished, and this run does not include it.
    #: Waiting does not help. Run the playbook with that host.
    HOST_NOT_IN_RUN = "HostNotInRun"
    #: The work cannot begin on the host, so no host is changed.
    #: Waiting does not help. Correct the cause, give consent, or leave the host out.
    HOST_REFUSED = "HostRefused"
    #: Another run of the playbook is working on the rollout.
    #: Waiting helps. Let it finish, or stop it.
    OTHER_RUN_ACTIVE = "OtherRunActive"
    #: Slurm's controller does not answer, or has refused a command.
    #: Waiting may help. Check `scontrol ping` on the host.
    SLURM_ERROR = "SlurmError"
    #: Somebody else has drained the host in Slurm.
    #: Waiting does not help. Resume it with `scontrol` when they are done.
    SLURM_DRAINED = "SlurmDrained"
    #: Slurm has the host as down.
    #: Waiting does not help. See that slurmd runs, and resume the host.
    SLURM_DOWN = "SlurmDown"

    # These are about a node as a whole. The doctor reports most of them.
    #: The node is down.
    #: Waiting may help. Bring its kubelet back, or quarantine it.
    NODE_NOT_READY = "NodeNotReady"
    #: Somebody has cordoned the node.
    #: Waiting does not help. Uncordon it when they are done.
    NODE_CORDONED = "NodeCordoned"
    #: NFD has not labelled the node.
    #: Waiting may help. See that NFD's worker tolerates its taints.
    NOT_DISCOVERED = "NotDiscovered"
    #: NFD finds no GPU on the node.
    #: Waiting does not help. Look for it with `lspci`, and check the worker's PCI settings.
    GPU_NOT_DETECTED = "GpuNotDetected"
    #: NFD has not reported the node's system.
    #: Waiting may help. Have NFD's worker report the system and the kernel.
    OS_UNKNOWN = "OsUnknown"
    #: No ClusterPolicy or GPUCluster is stored.
    #: Waiting does not help. Run the `cluster` playbook.
    NO_POLICY = "NoPolicy"
    #: The node is new, and lacks the labels that place the operands.
    #: Waiting does not help. Run the `cluster` playbook, or the operator.
    LABEL_MISSING = "LabelMissing"
    #: A deploy label switches an operand off.
    #: Waiting does not help. Set the label to `true`.
    DISABLED_BY_LABEL = "DisabledByLabel"
    #: A deploy label keeps away an operand that the others wait for.
    #: Waiting does not help. Set the label to `true`, or install that part on the host.
    BLOCKED_BY_LABEL = "BlockedByLabel"
    #: An operand has no DaemonSet.
    #: Waiting does not help. Run the `cluster` playbook, which creates it or says why it cannot.
    DAEMON_SET_MISSING = "DaemonSetMissing"
    #: Neither a pod nor the host provides the driver or the toolkit.
    #: Waiting does not help. Run the `hosts` playbook, or enable the operand.
    MISSING_ON_HOST = "MissingOnHost"
    #: The toolkit is ready, and the container runtime has not taken up its configuration.
    #: Waiting does not help. Give the runtime's paths in `toolkit.env`.
    RUNTIME_HANDLER_MISSING = "RuntimeHandlerMissing"
    #: Fabric Manager or another of the driver's daemons is not ready.
    #: Waiting may help. Read Fabric Manager's log.
    DRIVER_DAEMONS_NOT_READY = "DriverDaemonsNotReady"
    #: No plugin is meant to run on the node.
    #: Waiting does not help. Enable the device plugin, or set the label that the message names.
    NO_DEVICE_PLUGIN = "NoDevicePlugin"
    #: The plugin offers none of the node's GPUs.
    #: Waiting may help. Read the plugin's log.
    NO_GPU_ALLOCATABLE = "NoGpuAllocatable"
    #: The plugin withholds a GPU, and no fatal fault is known.
    #: Waiting does not help. The doctor gives the Xid, and says whether to restart the plugin.
    SOME_GPUS_UNALLOCATABLE = "SomeGpusUnallocatable"
    #: The node offers fewer GPUs than it had.
    #: Waiting does not help. Look for the GPU with `lspci` and in `dmesg`.
    GPUS_MISSING = "GpusMissing"
    #: The node's MIG layout has yet to be applied.
    #: Waiting helps. If it stays, read the MIG manager's log.
    MIG_CONFIG_PENDING = "MigConfigPending"
    #: The node's MIG layout could not be applied.
    #: Waiting does not help. Read the MIG manager's log, and choose another layout.
    MIG_CONFIG_FAILED = "MigConfigFailed"
    #: `gpu_facts` found a problem that is no fatal fault of a GPU.
    #: Waiting may help. Follow the message.
    HOST_FAULT = "HostFault"
    #: CUDA can use none of the GPUs of a host outside Kubernetes.
    #: Waiting does not help. Follow the message, or run the `hosts` playbook.
    HOST_NOT_READY = "HostNotReady"

    # These are about a sick node.
    #: A GPU has reported an error, and can still take new jobs.
    #: Waiting does not help. Restart the job that met it, if the message says so.
    GPU_WARNING = "GpuWarning"
    #: A GPU needs a reset, a reboot or a person.
    #: Waiting does not help. Quarantine the node, and take the action that the message gives.
    GPU_FAULT = "GpuFault"
    #: NVSentinel has cordoned the node.
    #: Waiting may help. Leave it to NVSentinel, unless its repair has failed.
    HELD_BY_NVSENTINEL = "HeldByNvSentinel"
    #: A person or the operator has taken the node out of service.
    #: Waiting does not help. Repair it, and release it.
    QUARANTINED = "Quarantined"
    #: The operator leaves a sick node in service, because it has quarantined too many.
    #: Waiting does not help. Check that the fault is real, and quarantine the node yourself.
    QUARANTINE_LIMIT_REACHED = "QuarantineLimitReached"
