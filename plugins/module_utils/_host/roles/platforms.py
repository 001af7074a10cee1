"""This module identifies the operating system, and NVIDIA's package repository for it."""

from __future__ import annotations

import platform
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..base import HostError, read_text
from ..packages.apt import Apt
from ..packages.base import PackageManager
from ..packages.dnf import Dnf
from ..packages.zypper import Zypper

NVIDIA_REPOSITORIES = "developer.download.nvidia.com/compute/cuda/repos"
# This maps an ID or ID_LIKE of os-release to NVIDIA's name for the family.
_FAMILIES = {"ubuntu": "ubuntu", "debian": "debian", "amzn": "amzn", "rhel": "rhel", "sles": "sles", "suse": "sles"}
_MANAGERS: dict[str, type[PackageManager]] = {"ubuntu": Apt, "debian": Apt, "amzn": Dnf, "rhel": Dnf, "sles": Zypper}
# This maps each supported system to the key that signs its repository.
KEYS = {
    **dict.fromkeys(("ubuntu2204", "ubuntu2404", "debian12"), "3bf863cc.pub"),
    "debian13": "8793F200.pub",
    **dict.fromkeys(("rhel9", "amzn2023", "sles15"), "D42D0685.pub"),
    "rhel10": "CDF6BA43.pub",
}
_ARCHITECTURES = {"x86_64": "x86_64", "aarch64": "sbsa"}


class Platform(NamedTuple):
    title: str
    family: str
    release: str
    machine: str
    kernel: str
    # This is the program that compiled the running kernel, such as x86_64-linux-gnu-gcc-12, or empty if it is unknown.
    kernel_compiler: str = ""
    # NVLSM needs this module, which the kernels of Ubuntu's cloud images leave to another package.
    lacks_ib_umad: bool = False

    @classmethod
    def read(cls, root: Path = Path("/")) -> Platform:
        text = read_text(root / "etc/os-release") or ""
        fields = {key: value.strip("\"' \r") for key, value in re.findall(r"(?m)^(\w+)=(.*)$", text)}
        ids = f"{fields.get('ID', '')} {fields.get('ID_LIKE', '')}".split()
        title = f"{fields.get('NAME', 'This system')} {fields.get('VERSION_ID', '')}".strip()
        kernel = read_text(root / "proc/sys/kernel/osrelease") or platform.release()
        compiler = re.search(r"\) \(([\w.+-]+) ", read_text(root / "proc/version") or "", re.ASCII)
        module_lists = (read_text(root / "lib/modules" / kernel / f"modules.{kind}") for kind in ("dep", "builtin"))
        return cls.of(title, ids, fields.get("VERSION_ID", ""), platform.machine(), kernel)._replace(
            kernel_compiler=compiler[1] if compiler else "",
            lacks_ib_umad=not any("/ib_umad.ko" in text for text in module_lists if text),
        )

    @classmethod
    def of(cls, title: str, ids: Sequence[str], version: str, machine: str, kernel: str) -> Platform:
        family = next((_FAMILIES[os_id] for os_id in ids if os_id in _FAMILIES), "")
        if not family:
            raise HostError(f"{title} is not supported. Use one of {', '.join(KEYS)}. Nothing was changed.")
        parts = version.split(".")
        return cls(title, family, "".join(parts) if family == "ubuntu" else parts[0], machine, kernel)

    def package_manager(self, scratch: Path) -> PackageManager:
        return _MANAGERS[self.family](scratch)

    @property
    def key_name(self) -> str | None:
        return KEYS.get(self.family + self.release)

    @property
    def nvidia_repository(self) -> str | None:
        if not self.key_name or self.machine not in _ARCHITECTURES:
            return None
        return f"https://{NVIDIA_REPOSITORIES}/{self.family}{self.release}/{_ARCHITECTURES[self.machine]}"
