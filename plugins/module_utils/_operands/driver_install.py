"""What a driver pod installs. Only a difference in this is worth a node's GPU jobs."""

from __future__ import annotations

import re

from .._data import Json
from .containers import CONFIG_CHECKSUM
from .placement import placement_in

CONTAINER = "nvidia-driver-ctr"
PEERMEM, GDS, GDRCOPY = "nvidia-peermem-ctr", "nvidia-fs-ctr", "nvidia-gdrcopy-ctr"
INSTALLERS = (CONTAINER, PEERMEM, GDS, GDRCOPY)
DIGEST = "DRIVER_CONFIG_DIGEST"
# The image before it was pointed at a mirror, which changes nothing about the driver.
ORIGINAL_IMAGE = "GPUFLEET_ORIGINAL_IMAGE"

# These say how the installer reaches its packages, not which ones it installs.
_NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "ALL_PROXY", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")


def has_installer(pod_spec: Json) -> bool:
    return any(one["name"] == CONTAINER for one in pod_spec["containers"])


def install_alike(one: Json, other: Json) -> bool:
    """An image is the same if the two came from one original, or if they are pulled by one name."""
    return any(installed_by(one, as_pulled=way) == installed_by(other, as_pulled=way) for way in (False, True))


def installed_by(pod_spec: Json, *, as_pulled: bool = False) -> Json:
    secrets = sorted(volume["secret"]["secretName"] for volume in pod_spec.get("volumes", []) if "secret" in volume)
    containers = {
        one["name"]: _installer(one, as_pulled) for one in pod_spec["containers"] if one["name"] in INSTALLERS
    }
    return {**containers, "secrets": secrets}


def settings_of(pod_spec: Json) -> dict[str, str | bool]:
    """The fields of a driver's spec that can be read back from a pod made from it."""
    placement = placement_in(pod_spec)
    installer = installed_by(pod_spec).get(CONTAINER)
    parts = installer and re.fullmatch(r"(.+)/([^/:@]+)[:@]([^/]+)", installer["image"])
    if not (placement and installer and parts):
        return {}
    return {
        "repository": parts[1],
        "image": parts[2],
        "version": re.sub(rf"-{re.escape(placement.build)}(\.\d+)?$", "", parts[3]),
        "kernelModuleType": installer["env"]["KERNEL_MODULE_TYPE"],
        "usePrecompiled": bool(placement.kernel),
    }


def _installer(container: Json, as_pulled: bool) -> Json:
    env = {
        variable["name"]: variable["value"]
        for variable in container.get("env", [])
        if variable.get("value") and _shapes_the_install(variable["name"])
    }
    # Older releases of the GPU Operator leave it out.
    env.setdefault("KERNEL_MODULE_TYPE", "open" if env.get("OPEN_KERNEL_MODULES_ENABLED") == "true" else "auto")
    originals = (
        one.get("value") for one in container.get("env", []) if one["name"] == ORIGINAL_IMAGE and not as_pulled
    )
    return {
        "image": next(originals, container["image"]),
        "args": container.get("args"),
        "env": env,
        "envFrom": container.get("envFrom"),
    }


def _shapes_the_install(variable: str) -> bool:
    if variable.startswith("GPUFLEET_"):
        return variable == CONFIG_CHECKSUM
    # The cluster's version moves on while a node still runs its old system.
    return variable not in (DIGEST, "OPENSHIFT_VERSION") and variable.upper() not in _NETWORK
