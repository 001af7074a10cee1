"""The kubelet plugins, which publish each node's devices and prepare its claims, with the classes of those devices."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from ..._api.gpu_cluster import GpuClusterSpec, KubeletPlugin
from ..._common.data import Json
from ..._k8s.kinds import ADMISSION_BINDING, ADMISSION_POLICY, CLAIM, DRA_VERSIONS
from ..._k8s.objects import Manifest
from ..._k8s.views import manifest
from ..base import scripts
from ..base.containers import (
    AS_ROOT,
    BOTH_WAYS,
    COMPONENT,
    CREATE,
    FROM_HOST,
    NODE_NAME,
    POD_NAMESPACE,
    PRIVILEGED,
    Container,
    Env,
    Mount,
    env_of,
    host,
)
from ..base.daemon_set import GPU_PRESENT, daemon_set, deploy_label, update_strategy
from ..base.gpu_access import DOMAIN_DRIVER, GPU_DRIVER
from ..base.init_containers import await_daemons
from ..base.operand import Facts, Layer, Operand, WantedServiceAccount
from ..base.resources import READ, RUN_PRIVILEGED, rbac_objects, rule
from .common import DOMAINS, PART_OF, common_env, device_class

KUBELET_PLUGIN = "dra-driver"
GPU_PROGRAM = "gpu-kubelet-plugin"
_NAME, _ACCOUNT = "nvidia-dra-driver-kubelet-plugin", "nvidia-dra-driver-kubeletplugin"
_POLICY = "resourceslices-policy-nvidia-dra-driver"
_DRIVER_ROOT = "/driver-root"
_SIGNS_OF_A_GPU = {
    "feature.node.kubernetes.io/pci-10de.present": "true",
    "feature.node.kubernetes.io/cpu-model.vendor_id": "NVIDIA",
    GPU_PRESENT: "true",
}
_FOR_PASSTHROUGH = (
    host("/lib/modules/", kind="Directory", read_only=True, propagation=FROM_HOST),
    host("/sys/", kind="Directory", propagation=BOTH_WAYS),
    host("/proc/", kind="Directory", propagation=BOTH_WAYS),
)


def kubelet_plugin(spec: GpuClusterSpec, facts: Facts) -> Operand:
    policy, driver = spec.as_policy(), spec.dra_driver
    account = WantedServiceAccount.chosen("draDriver", driver.service_account, _ACCOUNT)
    plugins = daemon_set(
        _NAME,
        policy,
        facts,
        driver,
        nodes=deploy_label(KUBELET_PLUGIN),
        labels={**PART_OF, COMPONENT: _NAME},
        init=[await_daemons(spec.validator, driver.gpus.kubelet_plugin.resources), _validation(spec)],
        containers=[_gpus(spec), *([_compute_domains(spec)] if driver.compute_domains.enabled else [])],
        # Jobs that are running do not notice a restart.
        strategy=update_strategy(policy, "100%"),
        affinity=on_nodes_with_any(_SIGNS_OF_A_GPU),
    )
    objects = [*_rights(spec, facts), *_device_classes(spec, facts), *_own_slices_only(account, facts), plugins]
    return Operand(KUBELET_PLUGIN, objects, [account], layer=Layer.RUNTIME)


def on_nodes_with_any(labels: dict[str, str]) -> Json:
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]} for key, value in labels.items()]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def _driver_mounts(spec: GpuClusterSpec, *, writes_markers: bool) -> list[Mount]:
    return [
        host("/", "/host", read_only=True, propagation=FROM_HOST),
        host(spec.host_paths.driver_install_dir, _DRIVER_ROOT, kind=CREATE, propagation=FROM_HOST),
        host(scripts.VALIDATIONS, kind=CREATE, read_only=not writes_markers),
    ]


def _validation(spec: GpuClusterSpec) -> Container:
    env: Env = {
        "COMPONENT": "driver",
        "WITH_WAIT": "true",
        "DRIVER_VALIDATION_SKIP_GPU_INIT": "true",
        "DISABLE_DEV_CHAR_SYMLINK_CREATION": "true",
        "OPERATOR_NAMESPACE": POD_NAMESPACE,
        "HOST_ROOT": "/",
        "DRIVER_INSTALL_DIR": spec.host_paths.driver_install_dir,
        "DRIVER_INSTALL_DIR_CTR_PATH": _DRIVER_ROOT,
    }
    return Container(
        "driver-validation",
        spec.validator,
        ["nvidia-validator"],
        env=env,
        mounts=_driver_mounts(spec, writes_markers=True),
        resources=spec.dra_driver.gpus.kubelet_plugin.resources,
        security=PRIVILEGED | AS_ROOT,
    )


def _gpus(spec: GpuClusterSpec) -> Container:
    driver = spec.dra_driver
    env = {
        **common_env(driver, 8080),
        "HOST_ROOT": "/host",
        "IMAGE_NAME": driver.reference,
        "IMAGE_PULL_SECRETS": ",".join(driver.image_pull_secrets) or None,
    }
    mounts = _FOR_PASSTHROUGH if driver.feature_gates.get("PassthroughSupport") else ()
    return _plugin("gpus", GPU_PROGRAM, spec, driver.gpus.kubelet_plugin, env, (51516, 30), mounts)


def _compute_domains(spec: GpuClusterSpec) -> Container:
    part = spec.dra_driver.compute_domains.kubelet_plugin
    env = {**common_env(spec.dra_driver, 8081), "GPU_CLIQUE_LABEL_ENABLED": "true"}
    return _plugin("compute-domains", "compute-domain-kubelet-plugin", spec, part, env, (51515, 10))


def _plugin(
    name: str,
    program: str,
    spec: GpuClusterSpec,
    part: KubeletPlugin,
    env: Env,
    health: tuple[int, int],
    mounts: Sequence[Mount] = (),
) -> Container:
    """`health` is the default port of its health check, and the seconds between two."""
    registry, sockets = (
        posixpath.join(spec.host_paths.kubelet_root_dir, one) for one in ("plugins_registry", "plugins")
    )
    port = part.healthcheck.port or health[0]
    probe = {"grpc": {"port": port, "service": "liveness"}, "timeoutSeconds": 10}
    probes = {
        "startupProbe": {**probe, "failureThreshold": 600, "periodSeconds": 1},
        "livenessProbe": {**probe, "failureThreshold": 3, "periodSeconds": health[1]},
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
            "KUBELET_REGISTRAR_DIRECTORY_PATH": registry,
            "KUBELET_PLUGINS_DIRECTORY_PATH": sockets,
            "HEALTHCHECK_PORT": str(port if part.healthcheck.enabled else -1),
            **env_of(part.env),
        },
        mounts=[
            host(registry),
            host(sockets, propagation=BOTH_WAYS),
            host("/var/run/cdi"),
            *_driver_mounts(spec, writes_markers=False),
            *mounts,
        ],
        resources=part.resources,
        more=probes if part.healthcheck.enabled else {},
    )


def _rights(spec: GpuClusterSpec, facts: Facts) -> list[Manifest]:
    driver = spec.dra_driver
    cluster = [
        rule(DOMAINS, "computedomains", READ),
        rule(CLAIM.group, CLAIM.plural, READ),
        rule(CLAIM.group, "resourceslices", f"{READ} create update delete"),
        rule("", "nodes", f"{READ} update patch"),
        rule("", "pods", READ),
    ]
    cliques = [rule(DOMAINS, "computedomaincliques", "get")] if driver.compute_domains.enabled else []
    mps = rule("apps", "deployments", f"{READ} create update patch delete")
    return [
        *rbac_objects(_ACCOUNT, facts, local=cliques, cluster=cluster),
        *rbac_objects(
            f"{_ACCOUNT}-driver-validation", facts, local=[RUN_PRIVILEGED, rule("apps", "daemonsets", "list")]
        ),
        *rbac_objects(f"{_ACCOUNT}-mps", facts, local=[mps] if driver.feature_gates.get("MPSSupport") else []),
    ]


def _device_classes(spec: GpuClusterSpec, facts: Facts) -> list[Manifest]:
    classes = {GPU_DRIVER: "gpu", "mig.nvidia.com": "mig", "vfio.gpu.nvidia.com": "vfio"}
    for_domains = [
        device_class("compute-domain-daemon.nvidia.com", facts, DOMAIN_DRIVER, type="daemon"),
        device_class("compute-domain-default-channel.nvidia.com", facts, DOMAIN_DRIVER, type="channel", id=0),
    ]
    for_gpus = [device_class(name, facts, GPU_DRIVER, type=kind) for name, kind in classes.items()]
    return for_gpus + for_domains * spec.dra_driver.compute_domains.enabled


def _own_slices_only(account: WantedServiceAccount, facts: Facts) -> list[Manifest]:
    """RBAC cannot keep one node's plugin from the ResourceSlices of another."""
    user = f"system:serviceaccount:{facts.namespace}:{account.name}"
    writes = {
        "apiGroups": [CLAIM.group],
        "apiVersions": sorted(version.partition("/")[2] for version in DRA_VERSIONS),
        "operations": ["CREATE", "UPDATE", "DELETE"],
        "resources": ["resourceslices"],
        "scope": "*",
    }
    # The server fills these in, and would never agree with an apply that left them out.
    everything = {"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}}
    variables = {
        "node": "request.userInfo.extra[?'authentication.kubernetes.io/node-name'][0].orValue('')",
        "slice": "(request.operation == 'DELETE' ? oldObject : object).spec",
    }
    is_shared = "has(variables.slice.nodeSelector) || variables.slice.?allNodes.orValue(false)"
    checks = {
        "variables.node != ''": "the kubelet plugin needs a token that is bound to a pod on a node",
        f"variables.slice.?nodeName.orValue('') == variables.node || {is_shared}": (
            "a kubelet plugin may not write the ResourceSlices of another node"
        ),
    }
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [writes], **everything},
        "matchConditions": [{"name": "is-kubelet-plugin", "expression": f"request.userInfo.username == '{user}'"}],
        "variables": [{"name": name, "expression": text} for name, text in variables.items()],
        "validations": [{"expression": text, "message": message} for text, message in checks.items()],
    }
    return [
        manifest(ADMISSION_POLICY, _POLICY, spec=policy),
        manifest(ADMISSION_BINDING, _POLICY, spec={"policyName": _POLICY, "validationActions": ["Deny"]}),
    ]
