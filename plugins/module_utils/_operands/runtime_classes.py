"""This module builds the RuntimeClasses for the handlers that the toolkit adds to the container runtime."""

from __future__ import annotations

from .._api.cluster_policy import ClusterPolicySpec
from .._k8s.kinds import RUNTIME_CLASS
from .._k8s.views import manifest
from .base.operand import Facts, Layer, Operand


def runtime_classes(spec: ClusterPolicySpec, _facts: Facts) -> Operand:
    handlers = [spec.operator.runtime_class]
    if spec.cdi.enabled:
        handlers += ["nvidia-cdi", "nvidia-legacy"]
    classes = [manifest(RUNTIME_CLASS, name, handler=name) for name in dict.fromkeys(handlers)]
    return Operand("runtime-classes", classes, enabled=not spec.cdi.nri_plugin_enabled, layer=Layer.RUNTIME)
