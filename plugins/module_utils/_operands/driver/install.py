"""This module works out what a driver pod installs. Only a difference in that justifies draining a node."""

from __future__ import annotations

import re

from ..._common.data import Json, Path, changed_paths, checksum, dig
from ..._k8s.pod_spec import ContainerSpec, PodSpec
from ..base.containers import CONFIG_CHECKSUM_ENV
from ..base.placement import pod_placement

DRIVER_CONTAINER = "nvidia-driver-ctr"
PEERMEM_CONTAINER = "nvidia-peermem-ctr"
GDS_CONTAINER = "nvidia-fs-ctr"
GDRCOPY_CONTAINER = "nvidia-gdrcopy-ctr"
INSTALLER_CONTAINERS = (DRIVER_CONTAINER, PEERMEM_CONTAINER, GDS_CONTAINER, GDRCOPY_CONTAINER)
CONFIG_DIGEST_ENV = "DRIVER_CONFIG_DIGEST"
# This variable holds the image before mirroring, so that a change of the mirror does not count as a new driver.
ORIGINAL_IMAGE_ENV = "GPUFLEET_ORIGINAL_IMAGE"

# These variables affect how the installer downloads packages, but not what it installs.
_DOWNLOAD_ENV = (
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "ALL_PROXY",
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT",
)
# These also affect only downloads. They stay in the digest, which must not change for the pods of release 0.1.0.
_DOWNLOAD_ENV_IN_DIGEST = ("FTP_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE")
_SECTION_BY_CONTAINER = {GDS_CONTAINER: "gds", GDRCOPY_CONTAINER: "gdrcopy"}
_SETTING_BY_SIDECAR = {
    PEERMEM_CONTAINER: "driver.rdma.enabled",
    GDS_CONTAINER: "gds.enabled",
    GDRCOPY_CONTAINER: "gdrcopy.enabled",
}
_SETTING_BY_VARIABLE = {
    "KERNEL_MODULE_TYPE": "driver.kernelModuleType",
    "OPEN_KERNEL_MODULES_ENABLED": "driver.kernelModuleType",
    "GPU_DIRECT_RDMA_ENABLED": "driver.rdma.enabled",
    "USE_HOST_MOFED": "driver.rdma.useHostMofed",
    "GDS_ENABLED": "gds.enabled",
    "GDRCOPY_ENABLED": "gdrcopy.enabled",
}


def has_installer(pod_spec: PodSpec) -> bool:
    return pod_spec.container(DRIVER_CONTAINER) is not None


def installs_same_driver(running: PodSpec, desired: PodSpec) -> bool:
    """Return whether two pods install the same driver.

    Two images count as equal if they were mirrored from the same original, or if they are pulled by the same name.
    """
    return (
        _differs_only_by_admission(running, desired)
        or _comparable(running) == _comparable(desired)
        or _comparable(running, as_pulled=True) == _comparable(desired, as_pulled=True)
    )


def install_differences(running: PodSpec, desired: PodSpec) -> list[str]:
    """Describe each field in which two pods install different drivers, by the setting of the spec that makes it."""
    if installs_same_driver(running, desired):
        return []
    before, after = _comparable(running), _comparable(desired)
    descriptions = (
        _describe_difference(path, dig(before, *path), dig(after, *path)) for path in _changes(before, after)
    )
    return list(dict.fromkeys(descriptions))


def _changes(before: Json, after: Json) -> list[Path]:
    """A container that comes or goes is one change."""
    return [path if path[0] in before and path[0] in after else path[:1] for path in changed_paths(before, after)]


def _describe_difference(path: Path, before: object, after: object) -> str:
    section = _SECTION_BY_CONTAINER.get(path[0], "driver")
    match path:
        case ("secrets",):
            return "the Secrets of driver.licensingConfig or driver.podPatch differ"
        case (container,):
            return f"{_SETTING_BY_SIDECAR[container]} would be {'true' if after else 'false'}"
        case (_, "image"):
            return f"the image of {section} would change from {before} to {after}"
        case (_, "env", name) if name == CONFIG_CHECKSUM_ENV:
            return f"the files that {section} gets from ConfigMaps differ"
        case (_, "env", name) if name in _SETTING_BY_VARIABLE:
            return f"{_SETTING_BY_VARIABLE[name]} differs"
        case (_, "env", name):
            # The value is not shown, since it may be secret.
            return f"the variable {name} in {section}.env differs"
        case (_, "envFrom", *_):
            return "driver.secretEnv differs"
    return f"{section}.{path[1]} differs"


def install_checksum(pod_spec: PodSpec) -> str:
    """Rollouts store this checksum, so it must stay the same from one release to the next."""
    return checksum(_comparable(pod_spec))


def download_checksum(pod_spec: PodSpec) -> str:
    settings = download_settings(pod_spec)
    return checksum({name: sorted(value) if isinstance(value, set) else value for name, value in settings.items()})


def download_settings(pod_spec: PodSpec) -> Json:
    """Return the settings that affect how a driver pod downloads its images and packages."""
    containers = pod_spec.all_containers
    return {
        "images": {container.image for container in containers},
        "pull secrets": {secret["name"] for secret in pod_spec.get("imagePullSecrets", [])},
        "files": list(pod_spec.config_map_volumes.values()),
        "variables": {
            (name, value)
            for container in containers
            for name, value in container.env_values.items()
            if name.upper() in (*_DOWNLOAD_ENV, *_DOWNLOAD_ENV_IN_DIGEST)
        },
    }


def _comparable(pod_spec: PodSpec, *, as_pulled: bool = False) -> Json:
    """Return what the pod installs, without any of the variables that only affect downloads."""
    installed = installed_config(pod_spec, as_pulled=as_pulled)
    for name in installed.keys() & INSTALLER_CONTAINERS:
        variables = installed[name]["env"].items()
        installed[name]["env"] = {key: value for key, value in variables if key.upper() not in _DOWNLOAD_ENV_IN_DIGEST}
    return installed


def _differs_only_by_admission(running: PodSpec, desired: PodSpec) -> bool:
    """Return whether the running pod is the desired one after mutating admission.

    A webhook may move images to a mirror, pin them by digest and add variables. The config digest shows what we asked
    for, and the other fields are compared to detect a manual edit.
    """
    desired_digest = config_digest_of(desired)
    if not desired_digest or config_digest_of(running) != desired_digest:
        return False
    actual, expected = _comparable(running), _comparable(desired)
    if actual.keys() != expected.keys():
        return False
    return all(_is_admitted_container(actual[name], expected[name]) for name in expected.keys() & INSTALLER_CONTAINERS)


def _is_admitted_container(actual: Json, expected: Json) -> bool:
    return bool(
        _version_of(actual["image"]) == _version_of(expected["image"])
        and actual["args"] == expected["args"]
        and actual["envFrom"] == expected["envFrom"]
        and actual["env"].items() >= expected["env"].items()
    )


def config_digest_of(pod_spec: PodSpec) -> str:
    installer = pod_spec.container(DRIVER_CONTAINER)
    return installer.env_values.get(CONFIG_DIGEST_ENV, "") if installer else ""


def _version_of(image: str) -> str:
    """Return the tag of an image, or its digest if it has no tag."""
    name, _, digest = image.rpartition("/")[2].partition("@")
    return name.partition(":")[2] or digest


def installed_config(pod_spec: PodSpec, *, as_pulled: bool = False) -> Json:
    """Return the parts of a pod spec that determine the installed driver. Their checksum is the config digest.

    Images have their names from before mirroring, unless `as_pulled` is set.
    """
    secrets = sorted(volume["secret"]["secretName"] for volume in pod_spec.volumes if "secret" in volume)
    containers = {
        container.name: _container_config(container, as_pulled=as_pulled)
        for container in pod_spec.containers
        if container.name in INSTALLER_CONTAINERS
    }
    return {**containers, "secrets": secrets}


def driver_settings_of(pod_spec: PodSpec) -> dict[str, str | bool]:
    """Return the fields of a driver's spec that can be read back from its pod, or nothing if the pod does not tell."""
    placement = pod_placement(pod_spec)
    installer = installed_config(pod_spec).get(DRIVER_CONTAINER)
    if not (placement and installer):
        return {}
    image = image_fields_of(installer["image"])
    if not image:
        return {}
    return {
        **image,
        "version": without_tag_suffix(image["version"], placement.tag_suffix),
        "kernelModuleType": installer["env"]["KERNEL_MODULE_TYPE"],
        "usePrecompiled": bool(placement.kernel),
    }


def without_tag_suffix(tag: str, suffix: str) -> str:
    """Return the version in a tag that ends in a node's system, which may have its minor version too."""
    return re.sub(rf"-{re.escape(suffix)}(\.\d+)?$", "", tag)


def image_fields_of(reference: str) -> dict[str, str]:
    """Split an image into its repository, name and version. One that lacks a part gives nothing."""
    match = re.fullmatch(r"(?P<repository>.+)/(?P<image>[^/:@]+)[:@](?P<version>[^/]+)", reference)
    return match.groupdict() if match else {}


def _container_config(container: ContainerSpec, *, as_pulled: bool) -> Json:
    env = {name: value for name, value in container.env_values.items() if _affects_install(name)}
    # Older releases of the GPU Operator do not set KERNEL_MODULE_TYPE.
    env.setdefault("KERNEL_MODULE_TYPE", "open" if env.get("OPEN_KERNEL_MODULES_ENABLED") == "true" else "auto")
    return {
        "image": container.image if as_pulled else _original_image(container),
        "args": container.get("args"),
        "env": env,
        "envFrom": container.get("envFrom"),
    }


def _original_image(container: ContainerSpec) -> str | None:
    values = (variable.get("value") for variable in container.env if variable["name"] == ORIGINAL_IMAGE_ENV)
    return next(values, container.image)


def _affects_install(variable: str) -> bool:
    if variable.startswith("GPUFLEET_"):
        return variable == CONFIG_CHECKSUM_ENV
    # OPENSHIFT_VERSION changes during a cluster upgrade, while a node still runs its old operating system.
    return variable not in (CONFIG_DIGEST_ENV, "OPENSHIFT_VERSION") and variable.upper() not in _DOWNLOAD_ENV
