"""This module defines the spec of an NVIDIADriver, which deploys one driver to a pool of nodes."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from .._common.data import Json, compact, dig, merged
from .base import Section
from .cluster_policy import DEFAULTS, ClusterPolicySpec, DaemonSets
from .component import ObjectReference
from .driver import Driver, DriverSettings, Licensing, RepoConfig, Sidecar, VirtualTopology, precompiled_conflicts
from .image_checks import Pin, find_old_images
from .image_versions import DRIVER_MANAGER
from .nfd import GPU_TOLERATION
from .pods import Toleration
from .problems import Problem, ProblemReason
from .scalars import Annotations, LabelKey, Labels, LabelValue, Name, Verbatim

DEFAULT_POOL = "default"
# A pool's name is used as the value of a node label, which limits its length.
PoolName = Annotated[Name, Field(max_length=63)]
OWNER_LABEL = "nvidia.com/gpu-operator.driver.owner"
# This maps each immutable field to its default.
IMMUTABLE_FIELDS = {"driverType": "gpu", "usePrecompiled": False}

_DEFAULT_HAS_NO_SELECTOR = "the default NVIDIADriver takes the nodes that no other selects, so it has no nodeSelector"
_PRECOMPILED_PROBE_DELAY_SECONDS = 5


def _immutability_rule(name: str, default: object) -> Json:
    """Return a CEL rule that rejects a change of the field. An unset field counts as its default."""
    literal = repr(default).lower()
    new_value = f"(has(self.{name}) ? self.{name} : {literal})"
    old_value = f"(has(oldSelf.{name}) ? oldSelf.{name} : {literal})"
    return {
        "rule": f"{new_value} == {old_value}",
        "message": f"{name} cannot change. Move the nodes to a new NVIDIADriver",
    }


class PoolLicensing(Section):
    """The Secret in secretName, or else the ConfigMap in name, holds a vGPU guest's gridd.conf and client token."""

    #: The Secret's name.
    secret_name: Name = ""
    #: The ConfigMap's name, if there is no Secret.
    name: Name = ""
    #: Mount the client token of the NVIDIA License System too.
    nls_enabled: bool = True


class NvidiaDriverSpec(DriverSettings):
    """An NVIDIADriver describes the driver of the GPU nodes that it selects."""

    cel_rules: ClassVar[list[Json]] = [
        {
            "rule": "!has(self.default) || !self.default || !has(self.nodeSelector) || size(self.nodeSelector) == 0",
            "message": _DEFAULT_HAS_NO_SELECTOR,
        },
        *(_immutability_rule(name, default) for name, default in IMMUTABLE_FIELDS.items()),
    ]

    default: bool = Field(
        False, description="If true, this driver runs on the nodes that no other NVIDIADriver selects."
    )
    node_selector: dict[LabelKey, LabelValue] = Field({}, description="An empty selector selects all GPU nodes.")
    #: It has no effect, as with the GPU Operator. Use `nodeSelector`.
    node_affinity: Verbatim = {}
    #: It cannot change, and neither can `usePrecompiled`. A `vgpu-host-manager` gets no node: use the ClusterPolicy's
    #: `vgpuManager`.
    driver_type: Literal["gpu", "vgpu", "vgpu-host-manager"] = "gpu"
    #: GPUDirect Storage.
    gds: Sidecar = DEFAULTS.gds
    #: GDRCopy.
    gdrcopy: Sidecar = DEFAULTS.gdrcopy
    #: A ConfigMap with the package repository files that the driver's build uses.
    repo_config: ObjectReference = ObjectReference.model_construct()
    licensing_config: PoolLicensing = PoolLicensing.model_construct()
    #: A ConfigMap with `nvidia-topologyd.conf`.
    virtual_topology_config: ObjectReference = ObjectReference.model_construct()
    #: Labels for the pool's DaemonSets and pods.
    labels: Labels = {}
    #: Annotations for the pool's DaemonSets and pods.
    annotations: Annotations = {}
    #: These are added to the toleration for `nvidia.com/gpu`.
    tolerations: list[Toleration] = []
    #: The pods' PriorityClass.
    priority_class_name: Name = DEFAULTS.daemonsets.priority_class_name

    @model_validator(mode="before")
    @classmethod
    def _shorten_probe_delay_if_precompiled(cls, data: Any) -> Any:
        if dig(data, "usePrecompiled") is True and data.get("startupProbe") is None:
            return {**data, "startupProbe": {"initialDelaySeconds": _PRECOMPILED_PROBE_DELAY_SECONDS}}
        return data

    def find_conflicts(self) -> list[Problem]:
        problems = precompiled_conflicts("", self, self.gds, self.gdrcopy)
        problems += find_old_images([Pin.of("manager", self.manager, DRIVER_MANAGER)])
        if self.default and self.node_selector:
            problems.append(Problem("nodeSelector", ProblemReason.CONFLICT, f"{_DEFAULT_HAS_NO_SELECTOR}."))
        for key in self.node_selector:
            if key == OWNER_LABEL or key.startswith(("gpufleet.nvidia/", "nvidia.com/gpu-driver-upgrade")):
                message = f"{key} is written on a node because of its pool, so it cannot choose the pool."
                problems.append(Problem("nodeSelector", ProblemReason.INVALID_VALUE, message))
        return problems

    def as_policy(self, policy: ClusterPolicySpec) -> ClusterPolicySpec:
        """Return `policy` with this pool's driver settings in place of its own, so that one builder serves both."""
        licensing = self.licensing_config
        shared: Json = {name: getattr(self, name) for name in DriverSettings.model_fields}
        # A ClusterPolicy's arguments replace the installer's, and a pool's follow them.
        shared["args"] = ["init", *self.args]
        driver = Driver.model_construct(
            **shared,
            repo_config=RepoConfig.model_construct(config_map_name=self.repo_config.name),
            virtual_topology=VirtualTopology.model_construct(config=self.virtual_topology_config.name),
            licensing_config=Licensing.model_construct(
                secret_name=licensing.secret_name, config_map_name=licensing.name, nls_enabled=licensing.nls_enabled
            ),
        )
        extra_tolerations = [
            toleration for toleration in self.tolerations if toleration.dump() != GPU_TOLERATION.dump()
        ]
        daemonsets = DaemonSets.model_construct(
            labels=self.labels,
            annotations=self.annotations,
            tolerations=[GPU_TOLERATION, *extra_tolerations],
            priority_class_name=self.priority_class_name,
            pod_security_context=self.pod_security_context,
        )
        return policy.model_copy(
            update={"driver": driver, "gds": self.gds, "gdrcopy": self.gdrcopy, "daemonsets": daemonsets}
        )


def pool_spec_from_policy(policy: Json) -> Json:
    """Convert the driver settings of a ClusterPolicy's spec to an NVIDIADriver's spec. Unset fields stay unset."""
    driver, daemonsets = dig(policy, "driver"), dig(policy, "daemonsets")
    pool: Json = {str(field.alias): dig(driver, str(field.alias)) for field in DriverSettings.model_fields.values()}

    pool["repoConfig"] = compact(name=dig(driver, "repoConfig", "configMapName"))
    pool["virtualTopologyConfig"] = compact(name=dig(driver, "virtualTopology", "config"))
    pool["licensingConfig"] = {
        "secretName": dig(driver, "licensingConfig", "secretName"),
        "nlsEnabled": dig(driver, "licensingConfig", "nlsEnabled"),
        "name": dig(driver, "licensingConfig", "configMapName"),
    }
    for name in ("labels", "annotations", "tolerations", "priorityClassName", "podSecurityContext"):
        pool[name] = dig(driver, name) or dig(daemonsets, name)
    for name in ("gds", "gdrcopy"):
        pool[name] = dig(policy, name)

    common_tolerations, driver_tolerations = dig(daemonsets, "tolerations"), dig(driver, "tolerations")
    if isinstance(common_tolerations, list) and isinstance(driver_tolerations, list):
        pool["tolerations"] = common_tolerations + driver_tolerations
    # Merging drops the fields that are None.
    return merged({}, pool)
