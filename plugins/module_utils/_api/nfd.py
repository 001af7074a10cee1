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
    repository: Repository = "registry.k8s.io/nfd/node-feature-discovery"
    tag: Tag = "v0.19.0"
    pull_policy: PullPolicy = "IfNotPresent"

    @property
    def reference(self) -> str:
        separator = "@" if self.tag.startswith("sha256:") else ":"
        return f"{self.repository}{separator}{self.tag}"


class NfdEnvVar(EnvVar):
    value_from: Verbatim = {}


class NfdComponent(Section):
    enable: bool = True
    labels: Labels = {}
    annotations: Annotations = {}
    extra_args: list[Text] = []
    extra_envs: list[NfdEnvVar] = []
    port: NonZeroPort = 8080
    resources: Resources = Resources.model_construct()
    liveness_probe: Probe = Probe.model_construct(initial_delay_seconds=10)
    readiness_probe: Probe = Probe.model_construct(initial_delay_seconds=5, failure_threshold=10)
    node_selector: Labels = {}
    tolerations: list[Toleration] = []
    affinity: Verbatim = {}
    host_network: bool = False
    dns_policy: Annotated[Text, one_of("ClusterFirst", "ClusterFirstWithHostNet", "Default")] = (
        "ClusterFirstWithHostNet"
    )
    pod_security_context: PodSecurityContext | None = None
    security_context: Verbatim = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
        "runAsNonRoot": True,
    }


class NfdMaster(NfdComponent):
    """The master turns the features that the workers find into node labels."""

    replica_count: Count = 1
    config: Verbatim = {"extraLabelNs": ["nvidia.com"]}
    resources: Resources = _resources("100m", "128Mi", "4Gi")
    startup_probe: Probe = Probe.model_construct(failure_threshold=30)
    liveness_probe: Probe = Probe.model_construct()
    readiness_probe: Probe = Probe.model_construct(failure_threshold=10)
    tolerations: list[Toleration] = [_CONTROL_PLANE_TOLERATION]
    extra_label_ns: list[Text] = []
    deny_label_ns: list[Text] = []
    enable_taints: bool = False
    resync_period: Duration = ""


class NfdWorker(NfdComponent):
    """The worker inspects each node. GPUs are not detected on a node where it cannot run."""

    config: Verbatim = {
        "sources": {
            "pci": {"deviceClassWhitelist": ["02", "0200", "0207", "0300", "0302"], "deviceLabelFields": ["vendor"]}
        }
    }
    resources: Resources = _resources("5m", "64Mi", "512Mi")
    tolerations: list[Toleration] = [_CONTROL_PLANE_TOLERATION, GPU_TOLERATION]
    priority_class_name: Name = ""
    mount_usr_src: bool = False
    update_strategy: Verbatim = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "10%"}}


class NfdGarbageCollector(NfdComponent):
    """The garbage collector removes NFD's objects for deleted nodes."""

    replica_count: Count = 1
    interval: Duration = "1h"
    resources: Resources = _resources("10m", "128Mi", "1Gi")
    readiness_probe: Probe = Probe.model_construct(initial_delay_seconds=5)


class Nfd(Section):
    """If enabled is unset, Node Feature Discovery is deployed when no node has NFD's labels, and is then kept."""

    enabled: bool | None = None
    nodefeaturerules: bool = False
    image: NfdImage = NfdImage.model_construct()
    image_pull_secrets: list[ObjectReference] = []
    feature_gates: dict[Text, bool] = {}
    priority_class_name: Name = "system-node-critical"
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
