"""This module lists the faults that share one lab, each on a node of its own, and what the doctor says over time."""

from .diagnoses import Diagnosis

DEPLOY = "nvidia.com/gpu.deploy."


def mig_labels(state):
    return {"nvidia.com/mig.config": "all-1g.5gb", "nvidia.com/mig.config.state": state}


PAUSED_FOR_MIG = {DEPLOY + name: "paused-for-mig-change" for name in ("device-plugin", "dcgm-exporter")}
QUARANTINE = {"by": "alice", "reason": "fan noise", "since": 1798761600, "was_cordoned": False}
XID_79 = {
    "type": "SysLogsXIDError",
    "status": "True",
    "message": "ErrorCode:79 PCI:0000:1b:00 GPU has fallen off the bus Recommended Action=RESTART_BM;",
}
MACHINES = {
    "well": {},
    "cpu": {"gpus": 0},
    "hidden": {"gpus": 0},
    "unseen": {"discovered": False},
    "scaled-in": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "value": "1", "effect": "NoSchedule"}]},
    "sentinel": {"labels": {"dgxc.nvidia.com/nvsentinel-state": "draining"}, "crashing": "/driver:"},
    "off-bus": {"crashing": "cuda-validation"},
    "no-os": {"os_id": ""},
    "gone": {"crashing": "/driver:"},
    "opted-out": {"labels": {DEPLOY + "operands": "false"}},
    "no-plugin": {"labels": {DEPLOY + "device-plugin": "false"}},
    "paused": {"labels": {DEPLOY + "device-plugin": "paused-for-mig-change"}},
    "tainted": {"taints": [{"key": "team", "value": "a", "effect": "NoSchedule"}]},
    "no-image": {"unpullable": "container-toolkit"},
    "crashes": {"crashing": "/driver:"},
    "left-paused": {"labels": {DEPLOY + "device-plugin": "paused-for-driver-upgrade"}, "crashing": "manager"},
    "v100": {"labels": {"nvidia.com/gpu.family": "volta"}},
    "builds": {"stuck": "nvidia-driver-ctr"},
    "probed": {"stuck": "nvidia-driver-ctr", "probe_output": "The driver's daemons say: NotReady"},
    "toolkit": {"crashing": "container-toolkit"},
    "mig": {"labels": mig_labels("failed")},
    "mig-empty": {"labels": mig_labels("failed")},
    "mig-paused": {"labels": mig_labels("failed") | PAUSED_FOR_MIG},
    "mig-slow": {"labels": mig_labels("pending") | PAUSED_FOR_MIG},
    "invalid": {"crashing": "cuda-validation"},
    "unhealthy": {"unhealthy_gpus": 1},
    "one-short": {"gpus": 7, "labels": {"nvidia.com/gpu.count": "8"}},
    "given-up": {"labels": {"nvidia.com/gpu-driver-upgrade-state": "upgrade-failed"}},
    "unmetered": {"crashing": "dcgm-exporter"},
    "bare-host": {"labels": {DEPLOY + "driver": "false"}, "stuck": "driver-validation"},
    "validating": {"stuck": "driver-validation"},
    "gated": {"labels": {DEPLOY + "driver": "pre-installed"}, "stuck": "gpufleet-await-daemons"},
    "bare-runtime": {"labels": {DEPLOY + "container-toolkit": "false"}, "stuck": "toolkit-validation"},
    "no-validator": {"labels": {DEPLOY + "operator-validator": "false"}, "stuck": "toolkit-validation"},
    "no-handler": {"labels": {DEPLOY + "container-toolkit": "false"}, "uncreated": "RuntimeClass"},
    "wrong-path": {"uncreated": "RuntimeClass"},
    "no-volume": {"unmountable": "/driver:"},
    "undead": {"unkillable": "k8s-device-plugin"},
    "bad-plugin": {"crashing": "k8s-device-plugin", "has_validator_given_up": True},
}
# All pods are ready on these, or none is meant to run.
UNKNOWN_TO_READINESS = ("cordoned", "unseen", "opted-out", "unhealthy", "one-short", "rebooted", "mig", "empty")
# The modules report these with the upgrade, the pools or the quarantine.
IN_OWN_WORDS = ("given-up", "abandoned", "v100", "no-os", "isolated")

AT_ONCE = {
    "down": Diagnosis("broken", "node", "NodeNotReady", "the node is NotReady"),
    "cordoned": Diagnosis("off", "node", "NodeCordoned", "somebody has cordoned it"),
    "scaled-in": Diagnosis("off", "node", "NodePassedOver", "is removing it"),
    "isolated": Diagnosis("off", "node", "Quarantined", "quarantined by"),
    "sentinel": Diagnosis("off", "node", "HeldByNvSentinel", "NVSentinel has cordoned it"),
    "off-bus": Diagnosis("broken", "gpu", "GpuFault", "Xid 79"),
    "rebooted": Diagnosis("degraded", "gpu", "GpuWarning", "from before the node's reboot"),
    "unseen": Diagnosis("unknown", "discovery", "NotDiscovered", "NFD has not labelled it"),
    "no-os": Diagnosis("broken", "discovery", "OsUnknown", "NFD has not reported its system"),
    "gone": Diagnosis("broken", "discovery", "GpuNotDetected", "NFD no longer finds an NVIDIA device"),
    "opted-out": Diagnosis("off", "labels", "DisabledByLabel", "it is labelled nvidia.com/gpu.deploy.operands=false"),
    "no-plugin": Diagnosis("off", "labels", "DisabledByLabel", "so no plugin offers its GPUs"),
    "paused": Diagnosis("starting", "labels", "OperandPaused", "is paused-for-"),
    "tainted": Diagnosis("broken", "taints", "UntoleratedTaint", "keeps its pod away"),
    "no-image": Diagnosis("broken", "image", "ImagePullFailed", "ImagePullBackOff"),
    "crashes": Diagnosis("broken", "driver", "ContainerFailed", "driver: CrashLoopBackOff"),
    "left-paused": Diagnosis("broken", "driver", "ContainerFailed", "driver: CrashLoopBackOff"),
    "v100": Diagnosis("broken", "driver", "DriverUnsupported", "cannot run on"),
    "builds": Diagnosis("starting", "driver", "PodStarting", "is running, but not ready yet"),
    "probed": Diagnosis("starting", "sentinel", "DriverDaemonsNotReady", "have not said Ready"),
    "toolkit": Diagnosis("broken", "toolkit", "ContainerFailed", "toolkit: CrashLoopBackOff"),
    "mig-paused": Diagnosis("broken", "mig", "MigConfigFailed", "could not be applied"),
    "mig-empty": Diagnosis("broken", "mig", "MigConfigFailed", "could not be applied"),
    "mig-slow": Diagnosis("starting", "mig", "MigConfigPending", "is still being applied"),
    "invalid": Diagnosis("broken", "validator", "ContainerFailed", "validator: CrashLoopBackOff"),
    "unhealthy": Diagnosis("degraded", "allocatable", "GpuFault", "as allocatable"),
    "one-short": Diagnosis("degraded", "allocatable", "SomeGpusUnallocatable", "GPU feature discovery has counted"),
    "bad-plugin": Diagnosis("broken", "allocatable", "ContainerFailed", "device-plugin: CrashLoopBackOff"),
    "mig": Diagnosis("degraded", "allocatable", "MigConfigFailed", "could not be applied"),
    "given-up": Diagnosis("broken", "upgrade", "UpgradeFailed", "its upgrade has failed"),
    "abandoned": Diagnosis("upgrading", "upgrade", "UpgradeInProgress", "it is in mid-upgrade"),
    "unmetered": Diagnosis("degraded", "operands", "ContainerFailed", "dcgm-exporter: CrashLoopBackOff"),
    # These only wait so far.
    "bare-host": Diagnosis("starting", "toolkit", "WaitingForDriver", "driver is false"),
    "validating": Diagnosis("starting", "toolkit", "WaitingForDriver", "waits for"),
    "gated": Diagnosis("starting", "validator", "WaitingForDriverDaemons", "driver is pre-installed"),
    "bare-runtime": Diagnosis("starting", "validator", "WaitingForToolkit", "container-toolkit is false"),
    "no-validator": Diagnosis("starting", "allocatable", "WaitingForToolkit", "operator-validator is false"),
    "no-handler": Diagnosis("starting", "validator", "WaitingForRuntimeHandler", "container-toolkit is false"),
    "wrong-path": Diagnosis("starting", "validator", "WaitingForRuntimeHandler", "FailedCreatePodSandBox"),
    "no-volume": Diagnosis("starting", "driver", "PodStarting", "FailedMount"),
    "undead": Diagnosis("starting", "allocatable", "PodTerminating", "is stopping"),
    "empty": Diagnosis("starting", "allocatable", "WaitingForDevicePlugin", "the node offers no GPU"),
}
# A kubelet has repeated its Events by then, and the shortest limits have run out.
AFTER_5_MINUTES = {
    "no-handler": Diagnosis("broken", "toolkit", "MissingOnHost", "the host's runtime gives containers no GPU"),
    "wrong-path": Diagnosis("broken", "toolkit", "RuntimeHandlerMissing", "the runtime still has no handler"),
    "no-volume": Diagnosis("broken", "driver", "PodStuck", "FailedMount"),
    "undead": Diagnosis("broken", "allocatable", "PodTerminating", "is stopping"),
    "empty": Diagnosis("broken", "allocatable", "NoGpuAllocatable", "the node offers no GPU"),
}
# A driver may still be building, and the pods that wait for it are not to blame.
AFTER_20_MINUTES = {
    "paused": Diagnosis("broken", "labels", "OperandPaused", "is paused-for-"),
    "bare-host": Diagnosis("broken", "driver", "MissingOnHost", "the host has no working driver"),
    "validating": Diagnosis("broken", "toolkit", "PodStuck", "driver-validation waits for the driver"),
    "gated": Diagnosis("broken", "sentinel", "DriverDaemonsNotReady", "have not said Ready"),
    "bare-runtime": Diagnosis("broken", "toolkit", "MissingOnHost", "the host's runtime gives containers no GPU"),
    "no-validator": Diagnosis("broken", "labels", "BlockedByLabel", "the other operands wait for the validator"),
}
AFTER_2_HOURS = {
    "builds": Diagnosis("broken", "driver", "PodStuck", "is running, but not ready yet"),
    "probed": Diagnosis("broken", "sentinel", "DriverDaemonsNotReady", "have not said Ready"),
    "mig-slow": Diagnosis("broken", "mig", "MigConfigPending", "is still being applied"),
    "abandoned": Diagnosis("broken", "upgrade", "UpgradeInProgress", "it is in mid-upgrade"),
}
WITH_HOSTS_AND_A_NEW_NODE = {
    "hidden": Diagnosis("broken", "discovery", "GpuNotDetected", "the host has GPUs, and NFD reports none"),
    "new": Diagnosis("broken", "labels", "LabelMissing", "it lacks the label"),
    "skewed": Diagnosis("degraded", "host", "HostFault", "and the driver pod installs"),
    "lost": Diagnosis("degraded", "host", "GpuFault", "cannot be used"),
}
