"""This module describes a small installation of the GPU Operator: a driver, a toolkit, a device plugin and a validator.

The objects have the GPU Operator's names, selectors and container names, and little else. What differs between
its releases is as the real ones wrote it in the lab.
"""

from functools import partial
from typing import NamedTuple

from ...lab.api import NAMESPACE
from ...lab.machines import NFD, Machine
from ..support import DRIVER, PLUGIN
from .gpu_operator import POOL_LABEL, Install, pool_daemon_set_name

_DEPLOY = "nvidia.com/gpu.deploy."
_OS_TAG = "ubuntu24.04"
_CHART_LABELS = {"app.kubernetes.io/managed-by": "gpu-operator", "helm.sh/chart": "gpu-operator-v1.0.0"}
_NVIDIA = "nvcr.io/nvidia"


class Release(NamedTuple):
    """A release of the GPU Operator deploys these versions."""

    name: str
    driver: str
    manager: str
    gdrcopy: str
    toolkit: str
    plugin: str
    nfd: str

    @property
    def is_old(self):
        """Up to v25.3, CDI is off, the validator has an image of its own, and a driver's pod has no digest."""
        return self.name < "v25.4"

    @property
    def images(self):
        validator = "cloud-native/gpu-operator-validator" if self.is_old else "gpu-operator"
        return {
            "driver": f"{_NVIDIA}/driver:{self.driver}",
            "manager": f"{_NVIDIA}/cloud-native/k8s-driver-manager:{self.manager}",
            "gdrcopy": f"{_NVIDIA}/cloud-native/gdrdrv:{self.gdrcopy}",
            "toolkit": f"{_NVIDIA}/k8s/container-toolkit:{self.toolkit}",
            "devicePlugin": f"{_NVIDIA}/k8s-device-plugin:{self.plugin}",
            "validator": f"{_NVIDIA}/{validator}:{self.name}",
        }


V24_9 = Release("v24.9.2", "550.144.03", "v0.7.0", "v2.4.1-2", "v1.17.4-ubuntu20.04", "v0.17.0", "v0.16.6")
V25_3 = Release("v25.3.4", "580.82.07", "v0.8.1", "v2.5.1", "v1.17.8-ubuntu20.04", "v0.17.4", "v0.17.3")
V26_7 = Release("v26.7.0", "595.91.07", "v0.12.0", "v2.6", "v1.20.0", "v0.20.0", "v0.19.0")
DRIVER_VERSION = V26_7.driver


def small_install(release=V26_7, *, nodes=1, with_pool=False, gdrcopy=False, open_modules=False, replaces_crds=False):
    """Return an installation on the nodes gpu-0, gpu-1 and so on. With `with_pool`, an NVIDIADriver runs the driver."""
    sections = {name: _image_fields(image) for name, image in release.images.items()}
    driver = {**sections.pop("driver"), "manager": sections.pop("manager")}
    defaults = {**sections, "driver": driver, "cdi": {"enabled": not release.is_old}, "mig": {"strategy": "single"}}
    if release == V24_9:
        driver = {**driver, "useOpenKernelModules": open_modules}
    else:
        driver = {**driver, "kernelModuleType": "open" if open_modules else "auto"}
    sidecar = {"gdrcopy": {**sections["gdrcopy"], "enabled": gdrcopy}}
    upgrades = {"upgradePolicy": {"autoUpgrade": True, "maxParallelUpgrades": 2}}
    spec = {
        **defaults,
        **sidecar,
        "daemonsets": {"labels": dict(_CHART_LABELS)},
        "driver": {**driver, **upgrades, "useNvidiaDriverCRD": with_pool},
        "migManager": {"enabled": False, "config": {"default": "all-disabled"}},
        **{section: {"enabled": False} for section in ("gfd", "dcgm", "dcgmExporter")},
    }
    crds = [_crd("ClusterPolicy", "clusterpolicies", "v1")]
    documents = [_resource("ClusterPolicy", "v1", "cluster-policy", spec)]
    labels = {_DEPLOY + name: "true" for name in ("driver", "container-toolkit", "device-plugin", "operator-validator")}
    labels |= {"nvidia.com/gpu.present": "true", "nvidia.com/gpu-driver-upgrade-state": "upgrade-done"}
    if with_pool:
        crds.append(_crd("NVIDIADriver", "nvidiadrivers", "v1alpha1"))
        # An old NVIDIADriver follows the ClusterPolicy's upgradePolicy, and its nodes have no owner's label.
        newer_fields = {} if release.is_old else {"default": True, **upgrades}
        documents.append(_resource("NVIDIADriver", "v1alpha1", "default", {**driver, **sidecar, **newer_fields}))
        labels |= {} if release.is_old else {POOL_LABEL: "default"}
    node = {"labels": Machine().nfd_labels | labels, "annotations": {"nvidia.com/gpu-driver-upgrade-enabled": "true"}}
    operands = partial(_operands, release, _driver_pod(release, gdrcopy=gdrcopy, open_modules=open_modules))
    by_name = {f"gpu-{index}": node for index in range(nodes)}
    return Install(crds, documents, by_name, operands, replaces_crds, defaults, release.nfd)


def _image_fields(reference):
    path, _, version = reference.partition(":")
    repository, _, image = path.rpartition("/")
    return {"repository": repository, "image": image, "version": version}


def _crd(kind, plural, version):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    spec = {"group": "nvidia.com", "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": [served]}
    return {"metadata": {"name": f"{plural}.nvidia.com"}, "spec": spec}


def _resource(kind, version, name, spec):
    return {"apiVersion": f"nvidia.com/{version}", "kind": kind, "metadata": {"name": name}, "spec": spec}


def _operands(release, driver_pod, policy, pools):
    if pool := pools.get("default"):
        name, account = pool_daemon_set_name(pool, _OS_TAG), f"nvidia-gpu-driver-default-{_OS_TAG}"
        selector = {f"{NFD}system-os_release.ID": "ubuntu"} | ({} if release.is_old else {POOL_LABEL: "default"})
        yield from ((pool, obj) for obj in _driver(name, account, selector, driver_pod(NVIDIA_VISIBLE_DEVICES="void")))
    else:
        yield from ((policy, obj) for obj in _driver(DRIVER, "nvidia-driver", {}, driver_pod()))
    yield from ((policy, obj) for obj in (*_toolkit(release), *_device_plugin(release), *_validator(release)))


def _driver_pod(release, *, gdrcopy, open_modules):
    def build(**env):
        if open_modules:
            env["OPEN_KERNEL_MODULES_ENABLED"] = "true"
        if release != V24_9:
            env["KERNEL_MODULE_TYPE"] = "open" if open_modules else "auto"
        if not release.is_old:
            env |= {"DRIVER_CONFIG_DIGEST": "12345", **({"GDRCOPY_ENABLED": "true"} if gdrcopy else {})}
        images = release.images
        installer = _container("nvidia-driver-ctr", f"{images['driver']}-{_OS_TAG}", **env)
        sidecar = _container("nvidia-gdrcopy-ctr", f"{images['gdrcopy']}-{_OS_TAG}")
        containers = [{**installer, "command": ["nvidia-driver"], "args": ["init"]}]
        if gdrcopy:
            containers.append({**sidecar, "command": ["bash", "-xc"], "args": ["their script"]})
        return {"initContainers": [_container("k8s-driver-manager", images["manager"])], "containers": containers}

    return build


def _driver(name, account, node_selector, containers):
    pod = {"serviceAccountName": account, "nodeSelector": {_DEPLOY + "driver": "true", **node_selector}, **containers}
    labels = {"app.kubernetes.io/component": "nvidia-driver", "nvidia.com/precompiled": "false"}
    rule = {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "patch"]}
    return [
        _object("ServiceAccount", account),
        _object("ClusterRole", account, rules=[rule]),
        _object(
            "ClusterRoleBinding",
            account,
            roleRef={"kind": "ClusterRole", "name": account},
            subjects=[{"kind": "ServiceAccount", "name": account, "namespace": NAMESPACE}],
        ),
        _daemon_set(name, pod, labels=labels, strategy="OnDelete"),
    ]


def _toolkit(release):
    pod = _operand_pod(release, "container-toolkit", "driver-validation", "nvidia-container-toolkit-ctr", "toolkit")
    return [
        _object("ServiceAccount", "nvidia-container-toolkit"),
        _daemon_set("nvidia-container-toolkit-daemonset", pod),
    ]


def _device_plugin(release):
    """Return the plugin's objects. Its script is in a ConfigMap, which a takeover has to unmount."""
    script = "nvidia-device-plugin-entrypoint"
    pod = _operand_pod(release, "device-plugin", "toolkit-validation", "nvidia-device-plugin", "devicePlugin")
    pod["volumes"] = [{"name": script, "configMap": {"name": script}}]
    pod["containers"][0]["volumeMounts"] = [{"name": script, "mountPath": "/scripts"}]
    return [
        _object("ServiceAccount", "nvidia-device-plugin"),
        _object("ConfigMap", script, data={"start.sh": "true"}),
        _daemon_set(PLUGIN, pod),
    ]


def _validator(release):
    name = "nvidia-operator-validator"
    pod = _operand_pod(release, "operator-validator", "plugin-validation", name, "validator")
    return [_object("ServiceAccount", name), _daemon_set(name, pod, {"app.kubernetes.io/part-of": "gpu-operator"})]


def _operand_pod(release, operand, init_container, container, section):
    env = {} if release.is_old else {"CDI_ENABLED": "true"}
    return {
        "serviceAccountName": f"nvidia-{operand}",
        "nodeSelector": {_DEPLOY + operand: "true"},
        "initContainers": [_container(init_container, release.images["validator"])],
        "containers": [_container(container, release.images[section], **env)],
    }


def _container(name, image, **env):
    return {"name": name, "image": image, "env": [{"name": key, "value": value} for key, value in env.items()]}


def _daemon_set(name, pod, selector=None, labels=None, strategy="RollingUpdate"):
    selector = {"app": name, **(selector or {})}
    template = {"metadata": {"labels": {**selector, **_CHART_LABELS, **(labels or {})}}, "spec": pod}
    spec = {"selector": {"matchLabels": selector}, "template": template, "updateStrategy": {"type": strategy}}
    return _object("DaemonSet", name, spec=spec)


def _object(kind, name, **content):
    return {"kind": kind, "metadata": {"name": name}, **content}
