"""This module checks the version that a role installs or keeps against the rest of the host."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date

from ..._versions import checks
from ..._versions.gpus import gpus_of_host
from ..._versions.model import Advice, Setup
from ..facts import HostFacts
from ..packages.base import Package
from .dcgm_packages import DcgmSelection


def advise_on_driver(
    facts: HostFacts,
    installed: Sequence[Package],
    today: date,
    *,
    version: str,
    previous: str,
    kernel: str,
    module_options: Mapping[str, str],
    kernel_modules: str = "",
) -> list[Advice]:
    """The selection has already refused a driver that none of the GPUs can run."""
    versions = {package.name: package.upstream for package in installed}
    setup = Setup(
        gpus=gpus_of_host(facts),
        driver=version,
        kernel_modules=kernel_modules,
        previous_driver=previous,
        dcgm=DcgmSelection(facts, installed).current,
        gdrcopy=next(filter(None, map(versions.get, ("gdrcopy", "gdrdrv-dkms", "gdrcopy-kmod"))), ""),
        kernel=kernel,
        has_mig=any(gpu["mig"] and gpu["mig"]["enabled"] for gpu in facts["gpus"]),
        has_doca_ofed="doca-ofed" in versions and facts["needs"]["fabric_manager"],
        asks_for_cdmm=module_options.get("NVreg_CoherentGPUMemoryMode") == "driver",
    )
    # An unmanaged driver is there already, so it gets only a warning.
    return [advice._replace(blocks=False) for advice in _added_by(setup, Setup(dcgm=setup.dcgm), today)]


def advise_on_dcgm(facts: HostFacts, version: str, today: date) -> list[Advice]:
    driver = Setup(driver=facts["driver"]["library"] or "")
    return _added_by(driver._replace(dcgm=version), driver, today)


def _added_by(setup: Setup, rest: Setup, today: date) -> list[Advice]:
    """Each role speaks only of its own part, so that a playbook gives each piece of advice once."""
    known = checks.advise(rest, today)
    return [advice for advice in checks.advise(setup, today) if advice not in known]
