"""This module simulates machines. Their properties are kept in a node annotation, so any client can change them."""

import json
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta

from .api import eventually

NFD = "feature.node.kubernetes.io/"
_ANNOTATION = "lab.gpufleet.nvidia/machine"


@dataclass(frozen=True)
class Machine:
    gpus: int = 8
    product: str = "NVIDIA-L40S"
    mig_capable: bool = False
    os_id: str = "ubuntu"
    os_version: str = "24.04"
    kernel: str = "6.8.0-45-generic"
    runtime: str = "containerd://2.1.4"
    kubelet: str = "v1.34.3"
    driver: str = "580.105.08"
    # An image whose name holds this text cannot be pulled, or crashes. So does a container of that name.
    unpullable: str = "unpullable"
    crashing: str = "crashing"
    # A container whose image holds this text crashes, even if it has been ready.
    crashed: str = "crashed"
    # A container of this name runs and never gets ready or done.
    stuck: str = ""
    # NVIDIA's plugin-validation exits after 150 s without GPUs. With this, that time is over.
    has_validator_given_up: bool = False
    # The startup probe of that container fails with these words.
    probe_output: str = "No devices were found"
    # With "all", no container is ever created. With "RuntimeClass", this holds only for pods that name one.
    uncreated: str = ""
    # A pod with an image whose name holds this text has a volume that cannot be mounted, or cannot be killed.
    unmountable: str = "unmountable"
    unkillable: str = "unkillable"
    # This says whether nvidia-smi works on the host itself.
    has_host_driver: bool = False
    # Every run of the device plugin marks this many of the GPUs as unhealthy.
    unhealthy_gpus: int = 0
    # The last GPU raises this Xid once, when it is set. The device plugin's mark lasts until the plugin restarts. After
    # Xid 79 the GPU has gone from the bus, so until a reboot a new plugin finds one fewer. 0 is a repair.
    xid: int = 0
    # This is what the MIG manager makes of the node's layout.
    mig_state: str = "success"
    # The container of a health check that has this name fails, or never ends.
    failing_check: str = ""
    hanging_check: str = ""
    # DCGM's memory test has this status on the first GPU.
    dcgm_memory_test: str = "Pass"
    boots: int = 0
    # Its clock is this many seconds ahead. Raising that is how a test lets time pass.
    clock_offset: float = 0.0
    start_seconds: float = 0.0
    stop_seconds: float = 0.02

    @classmethod
    def of(cls, node):
        return cls(**json.loads(node["metadata"].get("annotations", {}).get(_ANNOTATION, "{}")))

    @property
    def now(self):
        return datetime.now(UTC) + timedelta(seconds=self.clock_offset)

    @property
    def timestamp(self):
        return f"{self.now:%Y-%m-%dT%H:%M:%SZ}"

    @property
    def annotations(self):
        return {_ANNOTATION: json.dumps(asdict(self))}

    @property
    def nfd_labels(self):
        labels = {
            "kernel-version.full": self.kernel,
            "system-os_release.ID": self.os_id,
            "system-os_release.VERSION_ID": self.os_version,
            "pci-8086.present": "true",
            **({"pci-10de.present": "true"} if self.gpus else {}),
        }
        return {NFD + key: value for key, value in labels.items()}

    @property
    def gfd_labels(self):
        return {
            "nvidia.com/gpu.product": self.product,
            "nvidia.com/gpu.count": str(self.gpus),
            "nvidia.com/mig.capable": str(self.mig_capable).lower(),
        }


def add_node(api, name, *, discovered=True, labels=None, taints=(), **properties):
    """Create a Node. With `discovered`, it already has the labels of an NFD that somebody else runs."""
    machine = Machine(**properties)
    kubelet_labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    kubelet_labels |= {"beta.kubernetes.io/os": "linux", "beta.kubernetes.io/arch": "amd64"}
    capacity = {"cpu": "64", "memory": "512Gi", "pods": "110"}
    api.create(
        "Node",
        name,
        metadata={
            "labels": kubelet_labels | (machine.nfd_labels if discovered else {}) | (labels or {}),
            "annotations": machine.annotations,
        },
        status={
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            "nodeInfo": {
                "containerRuntimeVersion": machine.runtime,
                "kernelVersion": machine.kernel,
                "kubeletVersion": machine.kubelet,
            },
        },
    )
    # Admission taints a new node as not ready, and its controller would take a second to notice that it is.
    api.patch("Node", name, {"spec": {"taints": list(taints)}})


def heartbeat(api, name):
    """Write the status that a kubelet reports every few minutes when nothing has changed."""
    now = datetime.now(UTC)
    ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": f"{now:%Y-%m-%dT%H:%M:%SZ}"}
    images = [{"names": [f"pulled:{now:%f}"], "sizeBytes": 1}]
    api.patch("Node", f"{name}/status", {"status": {"conditions": [ready], "images": images}}, strategic=True)


def change_machine(api, name, **properties):
    machine = Machine(**asdict(Machine.of(api.get("Node", name))) | properties)
    api.patch("Node", name, {"metadata": {"annotations": machine.annotations}})


def reboot(api, name):
    """Reboot the node: its kernel modules are unloaded, and each pod starts again from its first init container."""
    boots = Machine.of(api.get("Node", name)).boots + 1
    change_machine(api, name, boots=boots)
    eventually(lambda: api.get("Node", name)["status"]["nodeInfo"]["bootID"] == str(boots), f"{name} to boot")
