"""This module lists the Kubernetes kinds that we use, and defines the key that identifies an object."""

from __future__ import annotations

from typing import NamedTuple


class Kind(NamedTuple):
    """A kind is a type of Kubernetes object, with what it takes to build the URL of one."""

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

    def with_version(self, api_version: str) -> Kind:
        """Return the same kind in another API version."""
        return self._replace(api_version=api_version)


_RBAC = "rbac.authorization.k8s.io/v1"
_ADMISSION = "admissionregistration.k8s.io/v1"
_NVIDIA_DRA = "resource.nvidia.com/v1beta1"
# The versions of the DRA API are listed newest first. A cluster may serve any of them, or none.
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
COMPUTE_DOMAIN = Kind(_NVIDIA_DRA, "ComputeDomain", "computedomains")
COMPUTE_DOMAIN_CLIQUE = Kind(_NVIDIA_DRA, "ComputeDomainClique", "computedomaincliques")
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
CONTROLLER_REVISION = Kind("apps/v1", "ControllerRevision", "controllerrevisions")
CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", namespaced=False)
CRON_JOB = Kind("batch/v1", "CronJob", "cronjobs")
DAEMON_SET = Kind("apps/v1", "DaemonSet", "daemonsets")
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
DEVICE_CLASS = Kind(DRA_VERSIONS[0], "DeviceClass", "deviceclasses", namespaced=False)
EVENT = Kind("v1", "Event", "events")
GPU_CLUSTER = Kind("nvidia.com/v1alpha1", "GPUCluster", "gpuclusters", namespaced=False)
GPU_ROLLOUT = Kind("gpufleet.nvidia/v1alpha1", "GPURollout", "gpurollouts", namespaced=False)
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
PROMETHEUS_RULE = Kind("monitoring.coreos.com/v1", "PrometheusRule", "prometheusrules")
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
# Objects of these kinds list the ServiceAccounts that they grant permissions to.
BINDINGS = (ROLE_BINDING, CLUSTER_ROLE_BINDING, SCC)


class Key(NamedTuple):
    """A key identifies one object. The namespace of a cluster-scoped object is empty."""

    kind: Kind
    namespace: str
    name: str

    @property
    def qualified_name(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    def __str__(self) -> str:
        return f"{self.kind.name} {self.qualified_name}"
