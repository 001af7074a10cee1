"""Kubernetes objects as plain data: their kinds, their identity and who owns them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from .._common.data import Json, checksum, compact, dig, merged

Manifest = Json

FIELD_MANAGER = "gpufleet"
# Of the operator's Lease, and of its Deployment.
OPERATOR_NAME = "gpufleet-operator"
# Not the operands' label: no ClusterPolicy owns the operator's objects, and they outlive an uninstall.
OPERATOR_LABELS = {"app": OPERATOR_NAME, "app.kubernetes.io/managed-by": "gpufleet"}
OPERATOR_SELECTOR = ",".join(f"{key}={value}" for key, value in OPERATOR_LABELS.items())
PREFIX = "gpufleet.nvidia/"
OPERAND_LABEL = PREFIX + "operand"
# On our CRDs, the release of the collection that wrote them.
VERSION_ANNOTATION = PREFIX + "version"
# On a custom resource, the checksums of its values that came from a vault.
VAULT_MARKS = PREFIX + "vaulted"
# Kubernetes keeps the Events of an object without a namespace there.
EVENTS_NAMESPACE = "default"


class Kind(NamedTuple):
    api_version: str
    name: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def crd_name(self) -> str:
        return f"{self.plural}.{self.group}"

    def at(self, api_version: str) -> Kind:
        return self._replace(api_version=api_version)


_RBAC = "rbac.authorization.k8s.io/v1"

_ADMISSION, _DOMAINS = "admissionregistration.k8s.io/v1", "resource.nvidia.com/v1beta1"
# Newest first. A cluster may have any of them, or none.
DRA_VERSIONS = ("resource.k8s.io/v1", "resource.k8s.io/v1beta2", "resource.k8s.io/v1beta1")

APPLICATION = Kind("argoproj.io/v1alpha1", "Application", "applications")
ADMISSION_POLICY = Kind(_ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", namespaced=False)
ADMISSION_BINDING = Kind(
    _ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", namespaced=False
)
CLAIM = Kind(DRA_VERSIONS[0], "ResourceClaim", "resourceclaims")
CLAIM_TEMPLATE = Kind(DRA_VERSIONS[0], "ResourceClaimTemplate", "resourceclaimtemplates")
CLUSTER_POLICY = Kind("nvidia.com/v1", "ClusterPolicy", "clusterpolicies", namespaced=False)
CLUSTER_ROLE = Kind(_RBAC, "ClusterRole", "clusterroles", namespaced=False)
CLUSTER_ROLE_BINDING = Kind(_RBAC, "ClusterRoleBinding", "clusterrolebindings", namespaced=False)
CLUSTER_VERSION = Kind("config.openshift.io/v1", "ClusterVersion", "clusterversions", namespaced=False)
COMPUTE_DOMAIN = Kind(_DOMAINS, "ComputeDomain", "computedomains")
COMPUTE_DOMAIN_CLIQUE = Kind(_DOMAINS, "ComputeDomainClique", "computedomaincliques")
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
CONTROLLER_REVISION = Kind("apps/v1", "ControllerRevision", "controllerrevisions")
CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", namespaced=False)
CRON_JOB = Kind("batch/v1", "CronJob", "cronjobs")
DAEMON_SET = Kind("apps/v1", "DaemonSet", "daemonsets")
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
DEVICE_CLASS = Kind(DRA_VERSIONS[0], "DeviceClass", "deviceclasses", namespaced=False)
EVENT = Kind("v1", "Event", "events")
GPU_CLUSTER = Kind("nvidia.com/v1alpha1", "GPUCluster", "gpuclusters", namespaced=False)
IMAGE_STREAM = Kind("image.openshift.io/v1", "ImageStream", "imagestreams")
JOB = Kind("batch/v1", "Job", "jobs")
LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")
NAMESPACE = Kind("v1", "Namespace", "namespaces", namespaced=False)
NODE = Kind("v1", "Node", "nodes", namespaced=False)
NODE_FEATURE_RULE = Kind("nfd.k8s-sigs.io/v1alpha1", "NodeFeatureRule", "nodefeaturerules", namespaced=False)
NVIDIA_DRIVER = Kind("nvidia.com/v1alpha1", "NVIDIADriver", "nvidiadrivers", namespaced=False)
POD = Kind("v1", "Pod", "pods")
POD_DISRUPTION_BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
PROXY = Kind("config.openshift.io/v1", "Proxy", "proxies", namespaced=False)
REPLICA_SET = Kind("apps/v1", "ReplicaSet", "replicasets")
RESOURCE_SLICE = Kind(DRA_VERSIONS[0], "ResourceSlice", "resourceslices", namespaced=False)
ROLE = Kind(_RBAC, "Role", "roles")
ROLE_BINDING = Kind(_RBAC, "RoleBinding", "rolebindings")
RUNTIME_CLASS = Kind("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False)
SCC = Kind("security.openshift.io/v1", "SecurityContextConstraints", "securitycontextconstraints", namespaced=False)
SECRET = Kind("v1", "Secret", "secrets")
SERVICE = Kind("v1", "Service", "services")
SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
SERVICE_MONITOR = Kind("monitoring.coreos.com/v1", "ServiceMonitor", "servicemonitors")
STATEFUL_SET = Kind("apps/v1", "StatefulSet", "statefulsets")

KINDS = {kind.name: kind for kind in list(globals().values()) if isinstance(kind, Kind)}
WORKLOADS = (DAEMON_SET, DEPLOYMENT)
# What lists the accounts that it gives rights to.
BINDINGS = (ROLE_BINDING, CLUSTER_ROLE_BINDING, SCC)


class Key(NamedTuple):
    kind: Kind
    namespace: str
    name: str

    def __str__(self) -> str:
        where = f"{self.namespace}/" if self.namespace else ""
        return f"{self.kind.name} {where}{self.name}"


def key_of(obj: Manifest) -> Key:
    return Key(kind_of(obj), namespace_of(obj), name_of(obj))


def kind_of(obj: Manifest) -> Kind:
    kind = KINDS[obj["kind"]]
    return kind.at(obj["apiVersion"]) if kind.api_version in DRA_VERSIONS else kind


def name_of(obj: Manifest) -> str:
    return str(obj["metadata"]["name"])


def namespace_of(obj: Manifest) -> str:
    return str(obj["metadata"].get("namespace", ""))


def uid_of(obj: Manifest) -> str:
    return str(obj["metadata"]["uid"])


def version_of(obj: Manifest | None) -> int:
    """Among the objects of one kind, a later write has a higher one. 0 for no object."""
    return int(obj["metadata"]["resourceVersion"]) if obj else 0


def labels_of(obj: Manifest | None) -> dict[str, str]:
    return (obj and obj.get("metadata", {}).get("labels")) or {}


def annotations_of(obj: Manifest | None) -> dict[str, str]:
    return (obj and obj.get("metadata", {}).get("annotations")) or {}


def operand_of(obj: Manifest) -> str:
    return labels_of(obj).get(OPERAND_LABEL, "")


def owners_of(obj: Manifest) -> list[Json]:
    """The owner references, without the anchor."""
    anchor = anchor_of(obj)
    return [owner for owner in dig(obj, "metadata", "ownerReferences") or [] if owner is not anchor]


def anchor_of(obj: Manifest) -> Json | None:
    """Our objects have the operands' namespace as a second owner, their anchor.

    The garbage collector keeps an object that has a living owner. So no way of deleting a ClusterPolicy takes a driver
    from under its jobs, and only our teardown removes it.
    """
    references = dig(obj, "metadata", "ownerReferences") or []
    anchors = (owner for owner in references if owner["kind"] == NAMESPACE.name and not owner.get("controller"))
    return next(anchors, None) if operand_of(obj) else None


def controller_of(obj: Manifest) -> Json:
    return next((owner for owner in dig(obj, "metadata", "ownerReferences") or [] if owner.get("controller")), {})


def is_terminating(obj: Manifest) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def condition_of(obj: Manifest | None, condition_type: str) -> Json:
    return next((c for c in dig(obj, "status", "conditions") or [] if c["type"] == condition_type), {})


def has_finished(obj: Manifest) -> bool:
    """True for a pod or a Job that will run nothing more."""
    ended = any(condition_of(obj, end).get("status") == "True" for end in ("Complete", "Failed"))
    return ended or dig(obj, "status", "phase") in ("Succeeded", "Failed")


def is_unready(container_status: Json) -> bool:
    """An init container that has done its job is not."""
    return not container_status.get("ready") and dig(container_status, "state", "terminated", "exitCode") != 0


def matches_labels(selector: dict[str, str], labels: dict[str, str]) -> bool:
    return selector.items() <= labels.items()


def with_metadata(obj: Manifest, **patch: object) -> Manifest:
    """A copy after a merge patch of its metadata. What that leaves empty goes, as it would on the server."""
    return {**obj, "metadata": compact(**merged(obj["metadata"], patch))}


def finalizers_of(obj: Manifest) -> list[str]:
    return dig(obj, "metadata", "finalizers") or []


def without_finalizer(obj: Manifest, finalizer: str) -> Manifest:
    return with_metadata(obj, finalizers=[name for name in finalizers_of(obj) if name != finalizer])


def pod_spec_of(obj: Manifest) -> Json:
    """The pod spec of a pod, or of the template of anything that makes pods."""
    spec: Json = dig(obj, "spec", "jobTemplate", "spec") or obj["spec"]
    return dig(spec, "template", "spec") or spec


def containers_of(pod_spec: Json) -> list[Json]:
    return [*pod_spec.get("initContainers", []), *pod_spec["containers"]]


def files_of(config_map: Manifest) -> dict[str, str]:
    return {**config_map.get("binaryData", {}), **config_map.get("data", {})}


def variables_of(container: Json) -> dict[str, str]:
    """The environment variables that have a literal value."""
    return {variable["name"]: variable["value"] for variable in container.get("env", []) if variable.get("value")}


def manifest(
    kind: Kind,
    name: str,
    namespace: str = "",
    *,
    labels: dict[str, str] | None = None,
    annotations: dict[str, str] | None = None,
    **content: object,
) -> Manifest:
    metadata = compact(name=name, namespace=kind.namespaced and namespace, labels=labels, annotations=annotations)
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, **compact(**content)}


@dataclass(frozen=True)
class Owner:
    """The object that ours live and die with."""

    api_version: str
    kind: str
    name: str
    uid: str
    # The second owner of what it owns, if any.
    anchor: Owner | None = None

    @classmethod
    def of(cls, obj: Manifest) -> Owner:
        # In a preview, one that is not stored yet still has to differ from the others.
        uid = obj["metadata"].get("uid") or f"00000000-0000-0000-0000-{checksum([obj['kind'], name_of(obj)])[:12]}"
        return cls(obj["apiVersion"], obj["kind"], name_of(obj), uid)

    @property
    def reference(self) -> Json:
        return {
            "apiVersion": self.api_version,
            "kind": self.kind,
            "name": self.name,
            "uid": self.uid,
            "controller": True,
        }

    @property
    def plain_reference(self) -> Json:
        """A reference to an owner that is not the controller."""
        return {name: value for name, value in self.reference.items() if name != "controller"}

    @property
    def references(self) -> list[Json]:
        return [self.reference, self.anchor.plain_reference] if self.anchor else [self.reference]

    def controls(self, obj: Manifest) -> bool:
        return controller_of(obj).get("uid") == self.uid

    def owns(self, obj: Manifest) -> bool:
        """Ours takes both marks: a label can be copied, and others attach objects to the same owner."""
        return self.controls(obj) and bool(operand_of(obj))

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"
