"""This module waits until a part of the GPU stack works, and then describes it for a role's summary."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from .. import readiness, sentinel, systemd
from ..base import HostError, read_text
from ..conditions import Condition, ReadinessReason
from ..facts import HostFacts
from ..systemd import SENTINEL

CDI_SPEC = Path("/var/run/cdi/nvidia.yaml")
FABRIC_IS_UP = "The NVLink fabric is up."


def cdi_spec_matches(driver: str, spec: Path) -> bool:
    """Return whether the spec names the libraries of this driver version. A missing spec counts as a match."""
    return driver in (read_text(spec) or driver)


def driver_status(facts: HostFacts) -> str:
    """Return a line about the loaded driver. Raise HostError if it does not work."""
    readiness.wait_until_ready(lambda: readiness.check_driver(facts), 0)
    return f"Driver {facts['driver']['loaded']} is loaded, with the {facts['driver']['loaded_modules']} modules."


def wait_for_fabric(gather_facts: Callable[[], HostFacts], timeout: int) -> str:
    readiness.wait_until_ready(lambda: readiness.check_fabric(gather_facts()), timeout)
    return FABRIC_IS_UP


def wait_for_cuda(gather_facts: Callable[[], HostFacts], timeout: int, *, check_mode: bool) -> str:
    """Wait until CUDA works, and until the sentinel says so if the host has our unit."""
    history = []

    def check() -> list[Condition]:
        history.append(gather_facts())
        conditions, content = readiness.check_host(history[-1]), sentinel.read(sentinel.PATH)
        if not (systemd.UNIT_DIRECTORY / SENTINEL).exists():
            return conditions
        if conditions and content == sentinel.READY and not check_mode:
            # The unit does not query the GPUs while it believes them ready, so a restart makes it notice.
            systemd.start(SENTINEL, restart=True)
        if conditions or content == sentinel.READY:
            return conditions
        message, remediation = f"{sentinel.PATH} says {content!r}.", f"Read journalctl -u {SENTINEL}."
        return [Condition(ReadinessReason.SENTINEL_NOT_READY, message, remediation, SENTINEL, retryable=True)]

    readiness.wait_until_ready(check, timeout)
    return cuda_status(history[-1])


def cuda_status(facts: HostFacts) -> str:
    """Return a line about a host on which CUDA works. Raise HostError if it would not work in containers."""
    prerequisite = readiness.missing_cuda_prerequisite(facts)
    if not prerequisite and not cdi_spec_matches(facts["driver"]["loaded"] or "", CDI_SPEC):
        raise HostError(
            f"{CDI_SPEC} was generated for another driver, so containers would not start. "
            "Run the container_toolkit role to generate it again."
        )
    versions = f"driver {facts['driver']['loaded']} and CUDA {facts['nvml']['cuda_version']}"
    if prerequisite:
        return f"Ready, with {versions}. CUDA was not tested, because it has no device without {prerequisite}."
    count = len(facts["gpus"])
    return f"Ready: CUDA works on {count} {'GPU' if count == 1 else 'GPUs'}, with {versions}."
