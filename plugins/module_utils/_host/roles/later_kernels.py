"""This module plans the files by which a later kernel gets working modules too: from DKMS, or precompiled."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from ..base import read_text
from ..files import read_bytes
from .plan import Host, Plan, checksum
from .signed_modules import KernelGuard

# DKMS reads the file with the name of the module's package, which differs between NVIDIA's and Ubuntu's.
_DKMS_SETTINGS = [Path("/etc/dkms", f"{name}.conf") for name in ("nvidia", "nvidia-open", "nvidia-srv")]
_BLOCK = re.compile(rb"(?ms)^# BEGIN gpufleet\.nvidia\n(.*?)^# END gpufleet\.nvidia\n")
_GUARD_SCRIPT = Path("/usr/local/lib/gpufleet/kernel-guard")
_GUARD_HOOK = Path("/etc/apt/apt.conf.d/80gpufleet-kernel-guard")
_GUARD_PIN = Path("/etc/apt/preferences.d/00-gpufleet-kernel.pref")


def plan_compiler(plan: Plan, host: Host) -> None:
    """Plan our block in DKMS's settings, which hands it each kernel's own compiler."""
    wanted, outdated = host.checksums.get(str(_DKMS_SETTINGS[0])), []
    for path in _DKMS_SETTINGS:
        block = _BLOCK.search(read_bytes(path) or b"")
        if not block or checksum(block[1]) != wanted:
            outdated.append(str(path))
    if outdated:
        plan.add("have DKMS build with each kernel's own compiler")
    plan.details["dkms_settings"] = outdated


def plan_compiler_removal(plan: Plan) -> None:
    """Plan to remove our block, and with it a file that holds nothing else."""
    contents = {path: content for path in _DKMS_SETTINGS if _BLOCK.search(content := read_bytes(path) or b"")}
    shared = [path for path, content in contents.items() if _BLOCK.sub(b"", content).strip()]
    plan.remove(*(path for path in contents if path not in shared))
    for path in shared:
        plan.add(f"remove our block from {path}")
    plan.details["dkms_settings"] = list(map(str, shared))


def plan_guard(plan: Plan, host: Host, guard: KernelGuard | None) -> None:
    """Plan the script that keeps apt from installing a kernel without modules for the locked driver, or its removal."""
    if guard is None:
        plan.remove(_GUARD_HOOK, _GUARD_PIN, _GUARD_SCRIPT)
        return
    command = [str(_GUARD_SCRIPT), guard.modules, guard.dependency, " ".join(guard.kernel_metapackages)]
    is_current = shlex.join(command) in (read_text(_GUARD_HOOK) or "") and _GUARD_PIN.exists()
    if plan.write_if_outdated(host, _GUARD_SCRIPT) or not is_current:
        plan.add("hold back the kernels that have no modules for this driver")
        plan.details["kernel_guard"] = command
