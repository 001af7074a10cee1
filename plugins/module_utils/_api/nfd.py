"""This module defines the section that combines the chart's `nfd` and `node-feature-discovery` values."""

from __future__ import annotations

from typing import Annotated

from .base import Section
from .component import ObjectReference, ServiceAccount
from .image_checks import Pin, find_old_images
from .image_versions import NFD
from .pods import EnvVar, PodSecurityContext, Probe, Resources, Toleration
from .problems import Problem, ProblemReason
from .scalars import (
    Annotations,
    Count,
    Duration,
    Labels,
    Name,
    NonZeroPort,
    PullPolicy,
    Repository,
    Tag,
    Text,
    Verbatim,
    one_of,
)

_CONTROL_PLANE_TOLERATION = Toleration.model_construct(
    key="node-role.kubernetes.io/control-plane", operator="Equal", effect="NoSchedule"
)
GPU_TOLERATION = Toleration.model_construct(key="nvidia.com/gpu", operator="Exists", effect="NoSchedule")


def _resources(cpu: str, memory: str, memory_limit: str) -> Resources:
    return Resources.model_construct(requests={"cpu": cpu, "memory": memory}, limits={"memory": memory_limit})


class NfdImage(Section):
    #: The image without its tag.
    repository: Repository = "registry.k8s.io/nfd/node-feature-discovery"
    #: The tag, or a digest.
    tag: Tag = "v0.19.0"
    #: When the kubelet pulls the image.
    pull_policy: PullPolicy = "IfNotPresent"

    @property
    def reference(self) -> str:
        separator = "@" if self.tag.startswith("sha256:") else ":"
        return f"{self.repository}{separator}{self.tag}"


class NfdEnvVar(EnvVar):
    value_from: Verbatim = {}


class NfdComponent(Section):
    #: With `false`, this part of NFD is not deployed.
    enable: bool = True
    #: Labels for its pods.
    labels: Labels = {}
    #: Annotations for its pods.
    annotations: Annotations = {}
    #: Further arguments.
    extra_args: list[Text] = []
    #: Further environment variables, which may have `valueFrom`.
    extra_envs: list[NfdEnvVar] = []
    #: The port for metrics and probes, from NFD v0.18.0 on.
    port: NonZeroPort = 8080
    resources: Resources = Resources.model_construct()
    #: The timing of its liveness probe.
    liveness_probe: Probe = Probe.model_construct(initial_delay_seconds=10)
    #: The timing of its readiness probe.
    readiness_probe: Probe = Probe.model_construct(initial_delay_seconds=5, failure_threshold=10)
    #: A node must have these labels.
    node_selector: Labels = {}
    #: The taints that its pods tolerate.
    tolerations: list[Toleration] = []
    #: The pods' affinity.
    affinity: Verbatim = {}
    #: Run the pods in the node's network.
    host_network: bool = False
    #: The pods' DNS policy.
    dns_policy: Annotated[Text, one_of("ClusterFirst", "ClusterFirstWithHostNet", "Default")] = (
        "ClusterFirstWithHostNet"
    )
    #: The pods' security context.
    pod_security_context: PodSecurityContext | None = None
    #: The container's security context.
    security_context: Verbatim = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
        "runAsNonRoot": True,
    }


class NfdMaster(NfdComponent):
    """The master turns the features that the workers find into node labels."""

    #: The number of pods.
    replica_count: Count = 1
    #: The content of `nfd-master.conf`.
    config: Verbatim = {"extraLabelNs": ["nvidia.com"]}
    resources: Resources = _resources("100m", "128Mi", "4Gi")
    #: The timing of its startup probe.
    startup_probe: Probe = Probe.model_construct(failure_threshold=30)
    liveness_probe: Probe = Probe.model_construct()
    readiness_probe: Probe = Probe.model_construct(failure_threshold=10)
    tolerations: list[Toleration] = [_CONTROL_PLANE_TOLERATION]
    #: Further prefixes that its labels may have.
    extra_label_ns: list[Text] = []
    #: Prefixes that its labels must not have.
    deny_label_ns: list[Text] = []
    #: Let NodeFeatureRules taint nodes.
    enable_taints: bool = False
    #: How often it processes all nodes again.
    resync_period: Duration = ""


class NfdWorker(NfdComponent):
    """The worker inspects each node. GPUs are not detected on a node where it cannot run."""

    #: The content of `nfd-worker.conf`. It must label PCI vendors for the classes 0300 and 0302.
    config: Verbatim = {
        "sources": {
            "pci": {"deviceClassWhitelist": ["02", "0200", "0207", "0300", "0302"], "deviceLabelFields": ["vendor"]}
        }
    }
    resources: Resources = _resources("5m", "64Mi", "512Mi")
    #: If your GPU nodes have a taint of your own, add it here and to `daemonsets.tolerations`.
    tolerations: list[Toleration] = [_CONTROL_PLANE_TOLERATION, GPU_TOLERATION]
    #: This replaces NFD's `priorityClassName`.
    priority_class_name: Name = ""
    #: Mount the node's `/usr/src`, where some systems keep the kernel's configuration.
    mount_usr_src: bool = False
    #: The DaemonSet's update strategy.
    update_strategy: Verbatim = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "10%"}}


class NfdGarbageCollector(NfdComponent):
    """The garbage collector removes NFD's objects for deleted nodes."""

    #: The number of pods.
    replica_count: Count = 1
    #: How often it runs.
    interval: Duration = "1h"
    resources: Resources = _resources("10m", "128Mi", "1Gi")
    readiness_probe: Probe = Probe.model_construct(initial_delay_seconds=5)


class Nfd(Section):
    """If enabled is unset, Node Feature Discovery is deployed when no node has NFD's labels, and is then kept."""

    #: `true` and `false` override the detection.
    enabled: bool | None = None
    #: Label the nodes that have loaded the modules of GPUDirect RDMA, GDS or GDRCopy, by a NodeFeatureRule.
    nodefeaturerules: bool = False
    #: NFD's image. In chart values, this field and those below it are under `node-feature-discovery`.
    image: NfdImage = NfdImage.model_construct()
    #: Secrets in the operands' namespace, each as `{name: ...}`.
    image_pull_secrets: list[ObjectReference] = []
    #: NFD's feature gates.
    feature_gates: dict[Text, bool] = {}
    #: The PriorityClass of NFD's pods.
    priority_class_name: Name = "system-node-critical"
    #: All of NFD's pods share it. In chart values it is `node-feature-discovery.master.serviceAccount`.
    service_account: ServiceAccount = ServiceAccount.model_construct()
    master: NfdMaster = NfdMaster.model_construct()
    worker: NfdWorker = NfdWorker.model_construct()
    gc: NfdGarbageCollector = NfdGarbageCollector.model_construct()

    def find_conflicts(self) -> list[Problem]:
        if self.enabled is False:
            return []
        problems = find_old_images([Pin("nfd.image.tag", self.image.reference, NFD)])
        if self.feature_gates.get("NodeFeatureAPI") is False:
            message = "cannot be false, because the workers report to the master only through that API. Remove it."
            problems.append(Problem("nfd.featureGates.NodeFeatureAPI", ProblemReason.CONFLICT, message))
        return problems
