"""This module builds the DRA kubelet plugins, which publish devices and prepare claims, and their DeviceClasses."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from ..._api.gpu_cluster import GpuClusterSpec, KubeletPlugin
from ..._common.data import Json
from ..._k8s.kinds import ADMISSION_BINDING, ADMISSION_POLICY, CLAIM, DEVICE_CLASS, DRA_VERSIONS
from ..._k8s.objects import Manifest
from ..._k8s.views import manifest
from ..base import scripts
from ..base.containers import (
    AS_ROOT,
    BIDIRECTIONAL,
    COMPONENT_LABEL,
    DIRECTORY_OR_CREATE,
    HOST_TO_CONTAINER,
    NODE_NAME,
    POD_NAMESPACE,
    PRIVILEGED,
    Container,
    Env,
    Mount,
    env_of,
    host_path,
)
from ..base.daemon_set import DRIVER_ROOT, GPU_PRESENT_LABEL, daemon_set, deploy_label, driver_root, update_strategy
from ..base.gpu_access import COMPUTE_DOMAIN_DRA_DRIVER, GPU_DRA_DRIVER
from ..base.init_containers import await_daemons
from ..base.operand import Facts, Layer, Operand, WantedServiceAccount
from ..base.resources import READ, RUN_PRIVILEGED, rbac_objects, rule
from .common import APP_NAME_LABEL, COMPUTE_DOMAIN_GROUP, KUBELET_PLUGIN, common_env

GPU_PROGRAM = "gpu-kubelet-plugin"
_NAME = "nvidia-dra-driver-kubelet-plugin"
_SERVICE_ACCOUNT = "nvidia-dra-driver-kubeletplugin"
_ADMISSION_POLICY_NAME = "resourceslices-policy-nvidia-dra-driver"
_GPU_NODE_LABELS = {
    "feature.node.kubernetes.io/pci-10de.present": "true",
    "feature.node.kubernetes.io/cpu-model.vendor_id": "NVIDIA",
    GPU_PRESENT_LABEL: "true",
}
_PASSTHROUGH_MOUNTS = (
    host_path("/lib/modules/", path_type="Directory", read_only=True, propagation=HOST_TO_CONTAINER),
    host_path("/sys/", path_type="Directory", propagation=BIDIRECTIONAL),
    host_path("/proc/", path_type="Directory", propagation=BIDIRECTIONAL),
)


def kubelet_plugin(spec: GpuClusterSpec, facts: Facts) -> Operand:
    policy = spec.as_policy()
    driver = spec.dra_driver
    containers = [_gpu_plugin(spec)]
    if driver.compute_domains.enabled:
        containers.append(_compute_domain_plugin(spec))
    service_account = WantedServiceAccount.from_spec("draDriver", driver.service_account, _SERVICE_ACCOUNT)
    workload = daemon_set(
        _NAME,
        policy,
        facts,
        driver,
        node_selector=deploy_label(KUBELET_PLUGIN),
        labels={**APP_NAME_LABEL, COMPONENT_LABEL: _NAME},
        init_containers=[await_daemons(spec.validator, driver.gpus.kubelet_plugin.resources), _driver_validation(spec)],
        containers=containers,
        # A restart does not affect running jobs, so all nodes can be updated at once.
        strategy=update_strategy(policy, "100%"),
        affinity=any_label_affinity(_GPU_NODE_LABELS),
    )
    objects = [
        *_rbac(spec, facts),
        *_device_classes(spec, facts),
        *_resource_slice_policy(service_account, facts),
        workload,
    ]
    return Operand(KUBELET_PLUGIN, objects, [service_account], layer=Layer.RUNTIME)


def any_label_affinity(labels: dict[str, str]) -> Json:
    """Return an affinity for the nodes that have at least one of the labels."""
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]} for key, value in labels.items()]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def _driver_mounts(spec: GpuClusterSpec, *, writes_markers: bool) -> list[Mount]:
    return [
        host_path("/", "/host", read_only=True, propagation=HOST_TO_CONTAINER),
        driver_root(spec.host_paths.driver_install_dir),
        host_path(scripts.VALIDATIONS, path_type=DIRECTORY_OR_CREATE, read_only=not writes_markers),
    ]


def _driver_validation(spec: GpuClusterSpec) -> Container:
    env: Env = {
        "COMPONENT": "driver",
        "WITH_WAIT": "true",
        "DRIVER_VALIDATION_SKIP_GPU_INIT": "true",
        "DISABLE_DEV_CHAR_SYMLINK_CREATION": "true",
        "OPERATOR_NAMESPACE": POD_NAMESPACE,
        "HOST_ROOT": "/",
        "DRIVER_INSTALL_DIR": spec.host_paths.driver_install_dir,
        "DRIVER_INSTALL_DIR_CTR_PATH": DRIVER_ROOT,
    }
    return Container(
        "driver-validation",
        spec.validator,
        ["nvidia-validator"],
        env=env,
        mounts=_driver_mounts(spec, writes_markers=True),
        resources=spec.dra_driver.gpus.kubelet_plugin.resources,
        security_context=PRIVILEGED | AS_ROOT,
    )


def _gpu_plugin(spec: GpuClusterSpec) -> Container:
    driver = spec.dra_driver
    env = {
        **common_env(driver, 8080),
        "HOST_ROOT": "/host",
        "IMAGE_NAME": driver.reference,
        "IMAGE_PULL_SECRETS": ",".join(driver.image_pull_secrets) or None,
    }
    mounts = _PASSTHROUGH_MOUNTS if driver.feature_gates.get("PassthroughSupport") else ()
    return _plugin_container(
        "gpus",
        GPU_PROGRAM,
        spec,
        driver.gpus.kubelet_plugin,
        env,
        default_health_port=51516,
        liveness_period=30,
        mounts=mounts,
    )


def _compute_domain_plugin(spec: GpuClusterSpec) -> Container:
    section = spec.dra_driver.compute_domains.kubelet_plugin
    env = {**common_env(spec.dra_driver, 8081), "GPU_CLIQUE_LABEL_ENABLED": "true"}
    return _plugin_container(
        "compute-domains",
        "compute-domain-kubelet-plugin",
        spec,
        section,
        env,
        default_health_port=51515,
        liveness_period=10,
    )


def _plugin_container(
    name: str,
    program: str,
    spec: GpuClusterSpec,
    section: KubeletPlugin,
    env: Env,
    *,
    default_health_port: int,
    liveness_period: int,
    mounts: Sequence[Mount] = (),
) -> Container:
    registry_dir = posixpath.join(spec.host_paths.kubelet_root_dir, "plugins_registry")
    plugins_dir = posixpath.join(spec.host_paths.kubelet_root_dir, "plugins")
    port = section.healthcheck.port or default_health_port
    probe = {"grpc": {"port": port, "service": "liveness"}, "timeoutSeconds": 10}
    probes = {
        "startupProbe": {**probe, "failureThreshold": 600, "periodSeconds": 1},
        "livenessProbe": {**probe, "failureThreshold": 3, "periodSeconds": liveness_period},
    }
    return Container(
        name,
        spec.dra_driver,
        ["bash", "-c", scripts.START_DRA_PLUGIN, "bash", program],
        env={
            **env,
            "MASK_NVIDIA_DRIVER_PARAMS": "",
            "CDI_ROOT": "/var/run/cdi",
            "NVIDIA_MIG_CONFIG_DEVICES": "all",
            "NODE_NAME": NODE_NAME,
            "KUBELET_REGISTRAR_DIRECTORY_PATH": registry_dir,
            "KUBELET_PLUGINS_DIRECTORY_PATH": plugins_dir,
            "HEALTHCHECK_PORT": str(port if section.healthcheck.enabled else -1),
            **env_of(section.env),
        },
        mounts=[
            host_path(registry_dir),
            host_path(plugins_dir, propagation=BIDIRECTIONAL),
            host_path("/var/run/cdi"),
            *_driver_mounts(spec, writes_markers=False),
            *mounts,
        ],
        resources=section.resources,
        extra_fields=probes if section.healthcheck.enabled else {},
    )


def _rbac(spec: GpuClusterSpec, facts: Facts) -> list[Manifest]:
    driver = spec.dra_driver
    cluster_rules = [
        rule(COMPUTE_DOMAIN_GROUP, "computedomains", READ),
        rule(CLAIM.group, CLAIM.plural, READ),
        rule(CLAIM.group, "resourceslices", f"{READ} create update delete"),
        rule("", "nodes", f"{READ} update patch"),
        rule("", "pods", READ),
    ]
    clique_rules = [rule(COMPUTE_DOMAIN_GROUP, "computedomaincliques", "get")] if driver.compute_domains.enabled else []
    mps_rule = rule("apps", "deployments", f"{READ} create update patch delete")
    return [
        *rbac_objects(_SERVICE_ACCOUNT, facts, role_rules=clique_rules, cluster_rules=cluster_rules),
        *rbac_objects(
            f"{_SERVICE_ACCOUNT}-driver-validation",
            facts,
            role_rules=[RUN_PRIVILEGED, rule("apps", "daemonsets", "list")],
        ),
        *rbac_objects(
            f"{_SERVICE_ACCOUNT}-mps", facts, role_rules=[mps_rule] if driver.feature_gates.get("MPSSupport") else []
        ),
    ]


def _device_classes(spec: GpuClusterSpec, facts: Facts) -> list[Manifest]:
    classes = [
        _device_class(GPU_DRA_DRIVER, facts, GPU_DRA_DRIVER, type="gpu"),
        _device_class("mig.nvidia.com", facts, GPU_DRA_DRIVER, type="mig"),
        _device_class("vfio.gpu.nvidia.com", facts, GPU_DRA_DRIVER, type="vfio"),
    ]
    if spec.dra_driver.compute_domains.enabled:
        classes += [
            _device_class("compute-domain-daemon.nvidia.com", facts, COMPUTE_DOMAIN_DRA_DRIVER, type="daemon"),
            _device_class(
                "compute-domain-default-channel.nvidia.com", facts, COMPUTE_DOMAIN_DRA_DRIVER, type="channel", id=0
            ),
        ]
    return classes


def _device_class(name: str, facts: Facts, driver: str, **attributes: object) -> Manifest:
    conditions = [f"device.attributes['{driver}'].{key} == {value!r}" for key, value in attributes.items()]
    expression = " && ".join([f"device.driver == '{driver}'", *conditions])
    return manifest(
        DEVICE_CLASS.with_version(facts.dra_version), name, spec={"selectors": [{"cel": {"expression": expression}}]}
    )


def _resource_slice_policy(service_account: WantedServiceAccount, facts: Facts) -> list[Manifest]:
    """Return an admission policy that keeps a plugin from writing other nodes' ResourceSlices, which RBAC cannot do."""
    user = f"system:serviceaccount:{facts.namespace}:{service_account.name}"
    slice_writes = {
        "apiGroups": [CLAIM.group],
        "apiVersions": sorted(version.partition("/")[2] for version in DRA_VERSIONS),
        "operations": ["CREATE", "UPDATE", "DELETE"],
        "resources": ["resourceslices"],
        "scope": "*",
    }
    # The API server defaults these fields, so an object without them would always appear to have drifted.
    match_defaults = {"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}}
    variables = {
        "node": "request.userInfo.extra[?'authentication.kubernetes.io/node-name'][0].orValue('')",
        "slice": "(request.operation == 'DELETE' ? oldObject : object).spec",
    }
    is_shared = "has(variables.slice.nodeSelector) || variables.slice.?allNodes.orValue(false)"
    validations = {
        "variables.node != ''": "the kubelet plugin needs a token that is bound to a pod on a node",
        f"variables.slice.?nodeName.orValue('') == variables.node || {is_shared}": (
            "a kubelet plugin may not write the ResourceSlices of another node"
        ),
    }
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [slice_writes], **match_defaults},
        "matchConditions": [{"name": "is-kubelet-plugin", "expression": f"request.userInfo.username == '{user}'"}],
        "variables": [{"name": name, "expression": expression} for name, expression in variables.items()],
        "validations": [{"expression": expression, "message": message} for expression, message in validations.items()],
    }
    return [
        manifest(ADMISSION_POLICY, _ADMISSION_POLICY_NAME, spec=policy),
        manifest(
            ADMISSION_BINDING,
            _ADMISSION_POLICY_NAME,
            spec={"policyName": _ADMISSION_POLICY_NAME, "validationActions": ["Deny"]},
        ),
    ]
