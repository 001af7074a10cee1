"""What the driver container needs on each operating system."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..._api.component import Image, is_whole_reference
from ..base.containers import Mount, host


class OsFamily(NamedTuple):
    repositories: str
    certificates: str


_DEBIAN = OsFamily("/etc/apt/sources.list.d", "/usr/local/share/ca-certificates")
_RED_HAT = OsFamily("/etc/yum.repos.d", "/etc/pki/ca-trust/extracted/pem")
_SUSE = OsFamily("/etc/zypp/repos.d", "/etc/pki/trust/anchors")
FAMILIES = {
    **dict.fromkeys(("debian", "ubuntu"), _DEBIAN),
    **dict.fromkeys(("centos", "ol", "rhcos", "rhel", "rocky"), _RED_HAT),
    **dict.fromkeys(("sles", "sl-micro"), _SUSE),
}


def os_tag(os_id: str, version: str) -> str:
    """The suffix of the driver image's tag."""
    return os_id + (version.partition(".")[0] if os_id in ("ol", "rhel", "rocky") else version)


def image_for(image: Image, build: str) -> Image:
    """The build for one system or kernel, unless the user named an exact one."""
    if "sha256:" in image.reference or image.reference.endswith(f"-{build}"):
        return image
    part = "image" if is_whole_reference(image.image) else "version"
    return image.model_copy(update={part: f"{getattr(image, part)}-{build}"})


def os_id_of(tag: str) -> str:
    return re.split(r"\d", tag, maxsplit=1)[0]


def precompiled_mounts(os_id: str) -> list[Mount]:
    modules = host("/lib/modules", "/run/host/lib/modules", kind="Directory", read_only=True)
    return [modules] if FAMILIES.get(os_id) is _SUSE else []


def subscription_mounts(os_id: str, runtime: str, *, has_own_repositories: bool) -> list[Mount]:
    """The host's entitlements, without which the container cannot fetch kernel headers. CRI-O adds Red Hat's itself."""
    if FAMILIES.get(os_id) is _SUSE:
        paths = [("/etc/zypp/credentials.d", "", "Directory"), ("/etc/SUSEConnect", "", "FileOrCreate")]
    elif os_id == "rhel" and runtime != "crio" and not has_own_repositories:
        paths = [
            ("/etc/pki/entitlement", "/run/secrets/etc-pki-entitlement", "Directory"),
            ("/etc/yum.repos.d/redhat.repo", "/run/secrets/redhat.repo", "File"),
            ("/etc/rhsm", "/run/secrets/rhsm", "Directory"),
        ]
    else:
        paths = []
    return [host(path, at, kind=kind, read_only=True) for path, at, kind in paths]
