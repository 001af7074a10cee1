"""The NVIDIADriver: one driver for a pool of nodes."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from .._common.data import Json, compact, dig, merged
from .base import Section
from .cluster_policy import DEFAULTS, ClusterPolicySpec, DaemonSets
from .component import Named
from .driver import Driver, DriverSettings, Licensing, RepoConfig, Sidecar, VirtualTopology, precompiled_problems
from .nfd import GPU_TOLERATION
from .pods import Toleration
from .scalars import Annotations, LabelKey, Labels, LabelValue, Name, Verbatim

DEFAULT_POOL = "default"
# It is the value of a node label.
PoolName = Annotated[Name, Field(max_length=63)]
OWNER_LABEL = "nvidia.com/gpu-operator.driver.owner"
# With the value that stands for each when it is left out.
IMMUTABLE = {"driverType": "gpu", "usePrecompiled": False}

_NO_SELECTOR = "the default NVIDIADriver takes the nodes that no other selects, so it has no nodeSelector"
_PRECOMPILED_START_SECONDS = 5


def _stays(name: str, unset: object) -> Json:
    literal = repr(unset).lower()
    now, before = (f"(has({spec}.{name}) ? {spec}.{name} : {literal})" for spec in ("self", "oldSelf"))
    return {"rule": f"{now} == {before}", "message": f"{name} cannot change. Move the nodes to a new NVIDIADriver"}


class PoolLicensing(Section):
    """The Secret, or else the ConfigMap in name, that holds a vGPU guest's gridd.conf and client token."""

    secret_name: Name = ""
    name: Name = ""
    nls_enabled: bool = True


class NvidiaDriverSpec(DriverSettings):
    """The driver of the GPU nodes that it selects."""

    cel_rules: ClassVar[list[Json]] = [
        {
            "rule": "!has(self.default) || !self.default || !has(self.nodeSelector) || size(self.nodeSelector) == 0",
            "message": _NO_SELECTOR,
        },
        *(_stays(name, unset) for name, unset in IMMUTABLE.items()),
    ]

    default: bool = Field(False, description="Take the nodes that no other NVIDIADriver selects.")
    node_selector: dict[LabelKey, LabelValue] = Field({}, description="If empty, all GPU nodes.")
    node_affinity: Verbatim = {}
    driver_type: Literal["gpu", "vgpu", "vgpu-host-manager"] = "gpu"
    gds: Sidecar = DEFAULTS.gds
    gdrcopy: Sidecar = DEFAULTS.gdrcopy
    repo_config: Named = Named.model_construct()
    licensing_config: PoolLicensing = PoolLicensing.model_construct()
    virtual_topology_config: Named = Named.model_construct()
    labels: Labels = {}
    annotations: Annotations = {}
    tolerations: list[Toleration] = []
    priority_class_name: Name = DEFAULTS.daemonsets.priority_class_name

    @model_validator(mode="before")
    @classmethod
    def _starts_sooner_when_precompiled(cls, data: Any) -> Any:
        if dig(data, "usePrecompiled") is True and data.get("startupProbe") is None:
            return {**data, "startupProbe": {"initialDelaySeconds": _PRECOMPILED_START_SECONDS}}
        return data

    def contradictions(self) -> list[str]:
        found = precompiled_problems("", self, self.gds, self.gdrcopy)
        if self.default and self.node_selector:
            found.append(f"nodeSelector: {_NO_SELECTOR}.")
        return found + [
            f"nodeSelector: {key} is written on a node because of its pool, so it cannot choose the pool."
            for key in self.node_selector
            if key == OWNER_LABEL or key.startswith(("gpufleet.nvidia/", "nvidia.com/gpu-driver-upgrade"))
        ]

    def laid_over(self, policy: ClusterPolicySpec) -> ClusterPolicySpec:
        """`policy` with this pool's settings where its own driver's are, so that one builder serves both."""
        licence = self.licensing_config
        shared: Json = {name: getattr(self, name) for name in DriverSettings.model_fields}
        # A ClusterPolicy's arguments replace the installer's, and a pool's follow them.
        shared["args"] = ["init", *self.args]
        driver = Driver.model_construct(
            **shared,
            repo_config=RepoConfig.model_construct(config_map_name=self.repo_config.name),
            virtual_topology=VirtualTopology.model_construct(config=self.virtual_topology_config.name),
            licensing_config=Licensing.model_construct(
                secret_name=licence.secret_name, config_map_name=licence.name, nls_enabled=licence.nls_enabled
            ),
        )
        always = GPU_TOLERATION.dump()
        daemonsets = DaemonSets.model_construct(
            labels=self.labels,
            annotations=self.annotations,
            tolerations=[GPU_TOLERATION, *(one for one in self.tolerations if one.dump() != always)],
            priority_class_name=self.priority_class_name,
            pod_security_context=self.pod_security_context,
        )
        return policy.model_copy(
            update={"driver": driver, "gds": self.gds, "gdrcopy": self.gdrcopy, "daemonsets": daemonsets}
        )


def as_pool(policy: Json) -> Json:
    """The spec of a pool with the driver that a ClusterPolicy's spec describes. What that leaves out stays out."""

    def given(*path: str) -> Any:
        return dig(policy, *path)

    shared = {field.alias: given("driver", str(field.alias)) for field in DriverSettings.model_fields.values()}
    pods = ("labels", "annotations", "tolerations", "priorityClassName", "podSecurityContext")
    licence = {name: given("driver", "licensingConfig", name) for name in ("secretName", "nlsEnabled")}
    renamed = {
        "repoConfig": compact(name=given("driver", "repoConfig", "configMapName")),
        "virtualTopologyConfig": compact(name=given("driver", "virtualTopology", "config")),
        "licensingConfig": {**licence, "name": given("driver", "licensingConfig", "configMapName")},
    }
    others = {name: given("driver", name) or given("daemonsets", name) for name in pods}
    others |= {name: given(name) for name in ("gds", "gdrcopy")}
    tolerations = [given(section, "tolerations") for section in ("daemonsets", "driver")]
    if all(isinstance(one, list) for one in tolerations):
        others["tolerations"] = tolerations[0] + tolerations[1]
    return merged({}, {str(name): value for name, value in shared.items()} | renamed | others)
