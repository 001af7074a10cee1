"""What a driver pod installs. Only a difference in this is worth a node's GPU jobs."""

from __future__ import annotations

import re

from ..._common.data import Json
from ..._k8s.pod_spec import ContainerSpec, PodSpec
from ..base.containers import CONFIG_CHECKSUM
from ..base.placement import placement_in

CONTAINER = "nvidia-driver-ctr"
PEERMEM, GDS, GDRCOPY = "nvidia-peermem-ctr", "nvidia-fs-ctr", "nvidia-gdrcopy-ctr"
INSTALLERS = (CONTAINER, PEERMEM, GDS, GDRCOPY)
DIGEST = "DRIVER_CONFIG_DIGEST"
# The image before it was pointed at a mirror, which changes nothing about the driver.
ORIGINAL_IMAGE = "GPUFLEET_ORIGINAL_IMAGE"

# These say how the installer reaches its packages, not which ones it installs.
_NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "ALL_PROXY", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")
# So do these, but release 0.1.0 made them part of the digest, which has to stay the same for its pods.
_MORE_NETWORK = ("FTP_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE")


def has_installer(pod_spec: PodSpec) -> bool:
    return any(one["name"] == CONTAINER for one in pod_spec["containers"])


def install_alike(running: PodSpec, wanted: PodSpec) -> bool:
    """An image is the same if the two came from one original, or if they are pulled by one name."""
    return _is_admitted_form(running, wanted) or any(
        _comparable(running, as_pulled=way) == _comparable(wanted, as_pulled=way) for way in (False, True)
    )


def download_settings(pod_spec: PodSpec) -> Json:
    """How a driver pod gets its images and packages."""
    containers = pod_spec.all_containers
    return {
        "images": {container["image"] for container in containers},
        "pull secrets": {secret["name"] for secret in pod_spec.get("imagePullSecrets", [])},
        "files": [volume["configMap"] for volume in pod_spec.get("volumes", []) if "configMap" in volume],
        "variables": {
            (name, value)
            for container in containers
            for name, value in container.env_values.items()
            if name.upper() in (*_NETWORK, *_MORE_NETWORK)
        },
    }


def _comparable(pod_spec: PodSpec, *, as_pulled: bool = False) -> Json:
    installed = installed_by(pod_spec, as_pulled=as_pulled)
    for name in installed.keys() & INSTALLERS:
        variables = installed[name]["env"].items()
        installed[name]["env"] = {key: value for key, value in variables if key.upper() not in _MORE_NETWORK}
    return installed


def _is_admitted_form(running: PodSpec, wanted: PodSpec) -> bool:
    """Admission may move images to a mirror, pin them to a digest and add variables.

    The digest says what we asked for. The rest is compared too, to notice an edit by hand.
    """
    if not _digest_of(wanted) or _digest_of(running) != _digest_of(wanted):
        return False
    actual, asked = _comparable(running), _comparable(wanted)
    return actual.keys() == asked.keys() and all(
        _version_of(actual[name]["image"]) == _version_of(asked[name]["image"])
        and (actual[name]["args"], actual[name]["envFrom"]) == (asked[name]["args"], asked[name]["envFrom"])
        and actual[name]["env"].items() >= asked[name]["env"].items()
        for name in asked.keys() & INSTALLERS
    )


def _digest_of(pod_spec: PodSpec) -> str:
    installers = (container for container in pod_spec["containers"] if container["name"] == CONTAINER)
    return ContainerSpec(next(installers, {})).env_values.get(DIGEST, "")


def _version_of(image: str) -> str:
    """The tag of an image, or its digest if it has no tag."""
    name, _, digest = image.rpartition("/")[2].partition("@")
    return name.partition(":")[2] or digest


def installed_by(pod_spec: PodSpec, *, as_pulled: bool = False) -> Json:
    secrets = sorted(volume["secret"]["secretName"] for volume in pod_spec.get("volumes", []) if "secret" in volume)
    containers = {
        one["name"]: _installer(one, as_pulled) for one in pod_spec["containers"] if one["name"] in INSTALLERS
    }
    return {**containers, "secrets": secrets}


def settings_of(pod_spec: PodSpec) -> dict[str, str | bool]:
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
