"""The CDI spec and the links in /dev/char, which tell container runtimes how to hand out the GPUs."""

from __future__ import annotations

from pathlib import Path

from .. import systemd
from ..base import read_text
from . import services
from .host import Host
from .plan import Plan, Step

SPEC, _OLDER_SPEC = Path("/var/run/cdi/nvidia.yaml"), Path("/etc/cdi/nvidia.yaml")
# NVIDIA's own unit misses a change of MIG layout, and the driver's removal.
_UNIT = f"""\
[Unit]
Description=Writes the GPUs' CDI spec and their links in /dev/char
ConditionPathExists=/sys/module/nvidia
After=systemd-modules-load.service {systemd.PERSISTENCED} {systemd.FABRIC_MANAGER} {systemd.MIG}
Before=docker.service
{services.BEFORE_WORKLOADS}

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=-nvidia-modprobe --unified-memory --create-nvidia-device-file=0
ExecStart=-nvidia-ctk system create-dev-char-symlinks --create-all
ExecStart=nvidia-ctk cdi generate --output={SPEC}
"""


def is_for(driver: str, spec: Path) -> bool:
    """A spec names the driver's libraries by their version. True if there is none."""
    return driver in (read_text(spec) or driver)


def installing(host: Host, plan: Plan, *, is_changed: bool) -> list[Step]:
    steps, driver = services.installing(systemd.CDI, _UNIT, host), host.facts["driver"]["library"]
    if not (driver and host.facts["driver"]["loaded"]) and not host.is_preview:
        plan.warnings.append("No driver is loaded, so the CDI spec is written at the next boot or run.")
        return steps
    if driver and not is_for(driver, _OLDER_SPEC):
        plan.warnings.append(f"{_OLDER_SPEC} was made for another driver. Remove it.")
    is_current = driver and SPEC.exists() and is_for(driver, SPEC) and systemd.unit(systemd.CDI).is_active
    return steps + ([] if is_current and not (steps or is_changed) else [services.starting(systemd.CDI)])


def uninstalling(host: Host) -> list[Step]:
    return services.uninstalling(systemd.CDI, host, *[SPEC] * services.is_installed(systemd.CDI))


def missing_links() -> list[str]:
    """As a warning. nvidia-ctk cannot make them on every machine, and containers start without them."""
    if not systemd.unit(systemd.CDI).is_active or any(Path("/dev/char").glob("195:*")):
        return []
    finding = "/dev/char has no links to the GPUs, so a reload of systemd can take them from containers."
    return [f"{finding} Read journalctl -u {systemd.CDI}."]
