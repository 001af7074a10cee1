"""This module rewrites the images of an operand so that they are pulled from a registry mirror."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from .._common.data import Json, compact, merged
from .._k8s.objects import Manifest
from .._k8s.pod_spec import ContainerSpec, PodSpec
from .._k8s.views import Workload
from .base.operand import Facts, Operand
from .driver.install import INSTALLER_CONTAINERS, ORIGINAL_IMAGE_ENV


def mirrored_image(image: str, mirror: str) -> str:
    """Return the image with the mirror in place of its registry. An image on the mirror's host is unchanged."""
    if not mirror:
        return image
    registry, _, path = image.partition("/")
    if not path:
        return f"{mirror}/library/{image}"
    has_registry = "." in registry or ":" in registry or registry == "localhost"
    if not has_registry:
        return f"{mirror}/{image}"
    if registry == mirror.partition("/")[0]:
        return image
    return f"{mirror}/{path}"


def with_mirror(operand: Operand, mirror: str, facts: Facts) -> Operand:
    """Return the operand with its images on the mirror. Call this last, so that it covers a podPatch's images too."""
    if not mirror:
        return operand
    # OpenShift mirrors its Driver Toolkit images itself.
    excluded_images: set[str] = set()
    if facts.openshift and facts.openshift.toolkit_images:
        excluded_images.update(facts.openshift.toolkit_images.values())
    objects = [
        _mirror_workload(obj, mirror, excluded_images) if isinstance(obj, Workload) else obj for obj in operand.objects
    ]
    return replace(operand, objects=objects)


def _mirror_workload(workload: Workload, mirror: str, excluded_images: set[str]) -> Manifest:
    pod_spec = with_mirrored_images(workload.pod_spec, mirror, excluded_images)
    return merged(workload, {"spec": {"template": {"spec": dict(pod_spec)}}})


def with_mirrored_images(pod_spec: PodSpec, mirror: str, excluded_images: Set[str] = frozenset()) -> PodSpec:
    if not mirror:
        return pod_spec
    images = {container.image for container in pod_spec.all_containers} - excluded_images
    replacements = {image: mirrored_image(image, mirror) for image in images if mirrored_image(image, mirror) != image}
    patch = compact(
        initContainers=[_mirror_container(container, replacements) for container in pod_spec.init_containers],
        containers=[_mirror_container(container, replacements) for container in pod_spec.containers],
    )
    return merged(pod_spec, patch)


def _mirror_container(container: ContainerSpec, replacements: dict[str, str]) -> Json:
    # The validator and the DRA driver start more pods of their own image, which they read from a variable.
    env = [
        {**variable, "value": replacements[variable["value"]]} if variable.get("value") in replacements else variable
        for variable in container.env
    ]
    if container.name in INSTALLER_CONTAINERS and container.image in replacements:
        env.append({"name": ORIGINAL_IMAGE_ENV, "value": container.image})
    return {**container, "image": replacements.get(container.image, container.image), **compact(env=env)}
