"""This module holds what the driver container needs on each operating system: image tags, paths and mounts."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..._api.component import Image, is_full_reference
from ..base.containers import Mount, host_path


class OsFamily(NamedTuple):
    """An OsFamily holds the directories for repository files and for CA certificates."""

    repositories_dir: str
    certificates_dir: str


_DEBIAN = OsFamily("/etc/apt/sources.list.d", "/usr/local/share/ca-certificates")
_RED_HAT = OsFamily("/etc/yum.repos.d", "/etc/pki/ca-trust/extracted/pem")
_SUSE = OsFamily("/etc/zypp/repos.d", "/etc/pki/trust/anchors")
OS_FAMILIES = {
    **dict.fromkeys(("debian", "ubuntu"), _DEBIAN),
    **dict.fromkeys(("centos", "ol", "rhcos", "rhel", "rocky"), _RED_HAT),
    **dict.fromkeys(("sles", "sl-micro"), _SUSE),
}


def os_tag(os_id: str, version: str) -> str:
    """Return the operating system as it is written at the end of a driver image's tag."""
    if os_id in ("ol", "rhel", "rocky"):
        major_version = version.partition(".")[0]
        return os_id + major_version
    return os_id + version


def with_tag_suffix(image: Image, tag_suffix: str) -> Image:
    """Append an operating system or kernel to the image's tag, unless the user gave a digest or the full tag."""
    if "sha256:" in image.reference or image.reference.endswith(f"-{tag_suffix}"):
        return image
    if is_full_reference(image.image):
        return image.model_copy(update={"image": f"{image.image}-{tag_suffix}"})
    return image.model_copy(update={"version": f"{image.version}-{tag_suffix}"})


def os_id_of(tag: str) -> str:
    return re.split(r"\d", tag, maxsplit=1)[0]


def precompiled_mounts(os_id: str) -> list[Mount]:
    modules = host_path("/lib/modules", "/run/host/lib/modules", path_type="Directory", read_only=True)
    return [modules] if OS_FAMILIES.get(os_id) is _SUSE else []


def subscription_mounts(os_id: str, runtime: str, *, has_own_repositories: bool) -> list[Mount]:
    """Mount the host's entitlements, which the container needs to fetch kernel headers. CRI-O adds Red Hat's itself."""
    if OS_FAMILIES.get(os_id) is _SUSE:
        paths = [("/etc/zypp/credentials.d", "", "Directory"), ("/etc/SUSEConnect", "", "FileOrCreate")]
    elif os_id == "rhel" and runtime != "crio" and not has_own_repositories:
        paths = [
            ("/etc/pki/entitlement", "/run/secrets/etc-pki-entitlement", "Directory"),
            ("/etc/yum.repos.d/redhat.repo", "/run/secrets/redhat.repo", "File"),
            ("/etc/rhsm", "/run/secrets/rhsm", "Directory"),
        ]
    else:
        paths = []
    return [host_path(path, mount_path, path_type=path_type, read_only=True) for path, mount_path, path_type in paths]
