"""This module is the table of NVIDIA's images: the oldest version that works, and what has changed since.

The pods are those of the newest chart. Where an older image needs something else, its builder asks `predates`.
docs/takeover.md shows users the oldest versions, and the changes that they can notice.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

Version = tuple[int, ...]

NVIDIA_REGISTRY = "nvcr.io/nvidia/"
_NUMBERS = r"(\d{1,6})\.(\d{1,6})\.(\d{1,6})(?![\w.])"
_PLAIN_TAG = re.compile(f"v?{_NUMBERS}")
# The exporter's own version follows that of the DCGM inside it, as in 4.6.0-4.8.3, or stands alone.
_EXPORTER_TAG = re.compile(rf"v?(?:\d+\.\d+\.\d+-)?{_NUMBERS}")
_CUDA_TAG = re.compile(f"{_NUMBERS}-(?:base|runtime|devel)")


def split_reference(reference: str) -> tuple[str, str, str]:
    """Return the repository, the name and the tag of an image. The tag is empty if it has only a digest."""
    repository, _, name_and_tag = reference.partition("@")[0].rpartition("/")
    name, _, tag = name_and_tag.partition(":")
    return repository, name, tag


@dataclass(frozen=True)
class Program:
    """A Program is a series of published images with one name and one numbering."""

    name: str
    # This is the oldest tag for which a pod can be built.
    oldest: str
    # NVIDIA's present numbering begins here. In another registry, a lower number is that of a private build.
    first: str
    tag_pattern: re.Pattern[str] = _PLAIN_TAG

    def parse_tag(self, tag: str) -> Version:
        """Return the version in a tag, or an empty tuple if it has none."""
        numbers = self.tag_pattern.match(tag)
        return tuple(map(int, numbers.groups())) if numbers else ()

    def is_name_of(self, reference: str) -> bool:
        """A mirror may put a prefix before the name, as in nvidia-k8s-device-plugin."""
        return split_reference(reference)[1].endswith(self.name)

    def version_of(self, reference: str) -> Version:
        """Return the version of an image, or an empty tuple for a digest or a private build with its own numbering."""
        version = self.parse_tag(split_reference(reference)[2])
        if not self.is_name_of(reference):
            return version if version >= self.parse_tag(self.oldest) else ()
        return version if reference.startswith(NVIDIA_REGISTRY) or version >= self.parse_tag(self.first) else ()

    def is_older(self, reference: str, tag: str) -> bool:
        """Return whether an image is older than `tag`. One whose version cannot be read counts as current."""
        version = self.version_of(reference)
        return bool(version) and version < self.parse_tag(tag)


VALIDATOR = Program("gpu-operator", oldest="v25.10.0", first="v22.9.0")
STANDALONE_VALIDATOR = Program("gpu-operator-validator", oldest="v24.6.0", first="v22.9.0")
DRIVER_MANAGER = Program("k8s-driver-manager", oldest="v0.6.0", first="v0.1.0")
TOOLKIT = Program("container-toolkit", oldest="v1.13.0-ubuntu20.04", first="1.5.0")
DEVICE_PLUGIN = Program("k8s-device-plugin", oldest="v0.12.2-ubi8", first="v0.9.0")
GFD = Program("k8s-device-plugin", oldest="v0.15.0-ubi8", first="v0.4.1")
STANDALONE_GFD = Program("gpu-feature-discovery", oldest="v0.8.0-ubi8", first="v0.4.1")
DCGM = Program("dcgm", oldest="3.0.4-1-ubuntu20.04", first="2.2.3")
DCGM_EXPORTER = Program("dcgm-exporter", oldest="3.0.4-3.0.0-ubuntu20.04", first="2.4.0", tag_pattern=_EXPORTER_TAG)
MIG_MANAGER = Program("k8s-mig-manager", oldest="v0.8.0-ubuntu20.04", first="v0.1.1")
NFD = Program("node-feature-discovery", oldest="v0.16.0", first="v0.6.0")
VFIO_MANAGER = Program("k8s-driver-manager", oldest="v0.10.0", first="v0.1.0")
# This image only lends its shell to our script.
CUDA = Program("cuda", oldest="11.2.1-base-ubi8", first="11.2.1-base-ubi8", tag_pattern=_CUDA_TAG)
VGPU_DEVICE_MANAGER = Program("vgpu-device-manager", oldest="v0.2.7", first="v0.1.0")
KUBEVIRT_PLUGIN = Program("kubevirt-gpu-device-plugin", oldest="v1.2.1", first="v1.1.2")
KATA_PLUGIN = Program("nvidia-sandbox-device-plugin", oldest="v0.0.2", first="v0.0.2")
CC_MANAGER = Program("k8s-cc-manager", oldest="v0.1.0", first="v0.1.0")


@dataclass(frozen=True)
class Change:
    """A Change is something that a program does from the tag `since` on."""

    program: Program
    since: str


def predates(reference: str, change: Change) -> bool:
    return change.program.is_older(reference, change.since)


# The toolkit installs the CDI hooks that the plugin and the MIG manager name in their specs. An unknown one fails.
TOOLKIT_HAS_CDI_HOOKS = Change(TOOLKIT, "v1.17.0-ubuntu20.04")
TOOLKIT_HAS_CUDA_COMPAT_HOOK = Change(TOOLKIT, "v1.17.5-ubuntu20.04")
# From here on the container runtime injects CDI devices itself, and the toolkit skips a hook that it does not know.
TOOLKIT_USES_NATIVE_CDI = Change(TOOLKIT, "v1.18.0")
TOOLKIT_WRITES_DROP_IN = Change(TOOLKIT, "v1.18.0")
TOOLKIT_HAS_NRI_PLUGIN = Change(TOOLKIT, "v1.19.0")

PLUGIN_HAS_CDI_CRI = Change(DEVICE_PLUGIN, "v0.15.0-ubi8")
PLUGIN_READS_CDI_HOOK_PATH = Change(DEVICE_PLUGIN, "v0.16.0")
# The charts of earlier plugins have DEVICE_LIST_STRATEGY=envvar in their default env, and CDI overrides it.
PLUGIN_ENV_OVERRIDES_CDI = Change(DEVICE_PLUGIN, "v0.17.4")
PLUGIN_NAMES_NATIVE_CDI_HOOKS = Change(DEVICE_PLUGIN, "v0.18.0")

GFD_LABELS_CLIQUES = Change(GFD, "v0.17.0")
GFD_NEEDS_NO_IMEX_CONFIG = Change(GFD, "v0.17.1")

EXPORTER_IS_HEALTHY_WITHOUT_METRICS = Change(DCGM_EXPORTER, "4.0.0-4.0.1")
EXPORTER_HAS_POD_LABELS = Change(DCGM_EXPORTER, "4.2.3-4.2.0")
EXPORTER_HAS_POD_UID = Change(DCGM_EXPORTER, "4.4.0-4.5.0")
EXPORTER_HAS_LABEL_ALLOWLIST = Change(DCGM_EXPORTER, "4.4.1-4.6.0")

MIG_MANAGER_NAMES_CUDA_COMPAT_HOOK = Change(MIG_MANAGER, "v0.12.0")
MIG_MANAGER_KNOWS_GB200 = Change(MIG_MANAGER, "v0.12.0")
# A manager rejects the whole file of layouts for one profile name that it cannot parse.
MIG_MANAGER_PARSES_ALL_PROFILES = Change(MIG_MANAGER, "v0.12.3")
MIG_MANAGER_HAS_186_GB_GB200 = Change(MIG_MANAGER, "v0.12.3")
MIG_MANAGER_KNOWS_GB300 = Change(MIG_MANAGER, "v0.13.0")
MIG_MANAGER_NAMES_NATIVE_CDI_HOOKS = Change(MIG_MANAGER, "v0.13.0")
MIG_MANAGER_DERIVES_LAYOUTS = Change(MIG_MANAGER, "v0.14.0")

NFD_HAS_ONE_HTTP_PORT = Change(NFD, "v0.18.0")

# The same holds for the file of vGPU types.
VGPU_DEVICE_MANAGER_PARSES_GFX = Change(VGPU_DEVICE_MANAGER, "v0.4.1")
KUBEVIRT_PLUGIN_STARTS_ITSELF = Change(KUBEVIRT_PLUGIN, "v1.5.0")
CC_MANAGER_FINDS_CAPABLE_GPUS = Change(CC_MANAGER, "v0.3.0")
