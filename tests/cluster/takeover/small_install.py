"""This module describes a small installation of the GPU Operator: a driver, a toolkit, a device plugin and a validator.

The objects have the GPU Operator's names, selectors and container names, and little else.
"""

from ...lab.api import NAMESPACE
from ...lab.machines import Machine
from ..support import DRIVER, PLUGIN
from .gpu_operator import POOL_LABEL, Install, pool_daemon_set_name

DRIVER_VERSION = "595.91.07"
_DEPLOY = "nvidia.com/gpu.deploy."
_OS_TAG = "ubuntu24.04"
_CHART_LABELS = {"app.kubernetes.io/managed-by": "gpu-operator", "helm.sh/chart": "gpu-operator-v1.0.0"}
_DRIVER_IMAGE = {"repository": "nvcr.io/nvidia", "image": "driver", "version": DRIVER_VERSION}


def small_install(*, nodes=1, with_pool=False, replaces_crds=False):
    """Return an installation on the nodes gpu-0, gpu-1 and so on. With `with_pool`, an NVIDIADriver runs the driver."""
    spec = {
        "daemonsets": {"labels": dict(_CHART_LABELS)},
        "driver": {**_DRIVER_IMAGE, "useNvidiaDriverCRD": with_pool, "upgradePolicy": {"autoUpgrade": True}},
        "migManager": {"enabled": False, "config": {"default": "all-disabled"}},
        **{section: {"enabled": False} for section in ("gfd", "dcgm", "dcgmExporter")},
    }
    crds = [_crd("ClusterPolicy", "clusterpolicies", "v1")]
    documents = [_resource("ClusterPolicy", "v1", "cluster-policy", spec)]
    labels = {_DEPLOY + name: "true" for name in ("driver", "container-toolkit", "device-plugin", "operator-validator")}
    labels |= {"nvidia.com/gpu.present": "true", "nvidia.com/gpu-driver-upgrade-state": "upgrade-done"}
    if with_pool:
        crds.append(_crd("NVIDIADriver", "nvidiadrivers", "v1alpha1"))
        documents.append(_resource("NVIDIADriver", "v1alpha1", "default", {**_DRIVER_IMAGE, "default": True}))
        labels[POOL_LABEL] = "default"
    node = {"labels": Machine().nfd_labels | labels, "annotations": {"nvidia.com/gpu-driver-upgrade-enabled": "true"}}
    return Install(crds, documents, {f"gpu-{index}": node for index in range(nodes)}, _operands, replaces_crds)


def _crd(kind, plural, version):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    spec = {"group": "nvidia.com", "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": [served]}
    return {"metadata": {"name": f"{plural}.nvidia.com"}, "spec": spec}


def _resource(kind, version, name, spec):
    return {"apiVersion": f"nvidia.com/{version}", "kind": kind, "metadata": {"name": name}, "spec": spec}


def _operands(policy, pools):
    if pool := pools.get("default"):
        name, account = pool_daemon_set_name(pool, _OS_TAG), f"nvidia-gpu-driver-default-{_OS_TAG}"
        yield from (
            (pool, obj) for obj in _driver(name, account, {POOL_LABEL: "default"}, NVIDIA_VISIBLE_DEVICES="void")
        )
    else:
        yield from ((policy, obj) for obj in _driver(DRIVER, "nvidia-driver", {}))
    yield from ((policy, obj) for obj in (*_toolkit(), *_device_plugin(), *_validator()))


def _driver(name, account, node_selector, **env):
    env |= {"DRIVER_CONFIG_DIGEST": "12345", "KERNEL_MODULE_TYPE": "auto"}
    installer = {
        "name": "nvidia-driver-ctr",
        "image": f"{_DRIVER_IMAGE['repository']}/driver:{DRIVER_VERSION}-{_OS_TAG}",
        "command": ["nvidia-driver"],
        "args": ["init"],
        "env": [{"name": key, "value": value} for key, value in env.items()],
    }
    pod = {
        "serviceAccountName": account,
        "nodeSelector": {_DEPLOY + "driver": "true", **node_selector},
        "initContainers": [_container("k8s-driver-manager")],
        "containers": [installer],
    }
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


def _toolkit():
    pod = _operand_pod("container-toolkit", "driver-validation", "nvidia-container-toolkit-ctr")
    return [
        _object("ServiceAccount", "nvidia-container-toolkit"),
        _daemon_set("nvidia-container-toolkit-daemonset", pod),
    ]


def _device_plugin():
    """Return the plugin's objects. Its script is in a ConfigMap, which a takeover has to unmount."""
    script = "nvidia-device-plugin-entrypoint"
    pod = _operand_pod("device-plugin", "toolkit-validation", "nvidia-device-plugin")
    pod["volumes"] = [{"name": script, "configMap": {"name": script}}]
    pod["containers"][0]["volumeMounts"] = [{"name": script, "mountPath": "/scripts"}]
    return [
        _object("ServiceAccount", "nvidia-device-plugin"),
        _object("ConfigMap", script, data={"start.sh": "true"}),
        _daemon_set(PLUGIN, pod),
    ]


def _validator():
    name = "nvidia-operator-validator"
    pod = _operand_pod("operator-validator", "plugin-validation", name)
    return [_object("ServiceAccount", name), _daemon_set(name, pod, {"app.kubernetes.io/part-of": "gpu-operator"})]


def _operand_pod(operand, init_container, container):
    return {
        "serviceAccountName": f"nvidia-{operand}",
        "nodeSelector": {_DEPLOY + operand: "true"},
        "initContainers": [_container(init_container)],
        "containers": [_container(container)],
    }


def _container(name):
    return {"name": name, "image": f"registry.example.com/nvidia/{name}:1"}


def _daemon_set(name, pod, selector=None, labels=None, strategy="RollingUpdate"):
    selector = {"app": name, **(selector or {})}
    template = {"metadata": {"labels": {**selector, **_CHART_LABELS, **(labels or {})}}, "spec": pod}
    spec = {"selector": {"matchLabels": selector}, "template": template, "updateStrategy": {"type": strategy}}
    return _object("DaemonSet", name, spec=spec)


def _object(kind, name, **content):
    return {"kind": kind, "metadata": {"name": name}, **content}
