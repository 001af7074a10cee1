"""Points an operand's images at a mirror."""

from __future__ import annotations

from dataclasses import replace

from .._common.data import Json, merged
from .._k8s.objects import Manifest
from .._k8s.views import Workload
from .base.operand import Facts, Operand
from .driver.install import INSTALLERS, ORIGINAL_IMAGE


def on_mirror(image: str, mirror: str) -> str:
    """The mirror takes the place of the registry. An image that is on its host already stays."""
    first, _, rest = image.partition("/")
    has_registry = rest and ("." in first or ":" in first or first == "localhost")
    if not mirror or (has_registry and first == mirror.partition("/")[0]):
        return image
    return f"{mirror}/{rest if has_registry else image if rest else f'library/{image}'}"


def mirrored(operand: Operand, mirror: str, facts: Facts) -> Operand:
    """It comes last, so that it reaches a podPatch's images too. OpenShift mirrors its own toolkit."""
    if not mirror:
        return operand
    spared = set((facts.openshift.toolkit_images or {}).values() if facts.openshift else ())

    def workload(obj: Manifest) -> Manifest:
        spec = obj.pod_spec
        images = {one["image"]: on_mirror(one["image"], mirror) for one in spec.all_containers}
        moved = {old: new for old, new in images.items() if new != old and old not in spared}
        groups = {
            key: [_moved(one, moved) for one in spec[key]] for key in ("initContainers", "containers") if key in spec
        }
        return merged(obj, {"spec": {"template": {"spec": groups}}})

    return replace(operand, objects=[workload(obj) if isinstance(obj, Workload) else obj for obj in operand.objects])


def _moved(container: Json, images: dict[str, str]) -> Json:
    """The validator and the DRA driver start further pods of their own image, which they read from a variable."""
    image = container["image"]
    env = [
        {**one, "value": images[one["value"]]} if one.get("value") in images else one
        for one in container.get("env", [])
    ]
    if container["name"] in INSTALLERS and image in images:
        env.append({"name": ORIGINAL_IMAGE, "value": image})
    return {**container, "image": images.get(image, image), **({"env": env} if env else {})}
