"""This module defines what a role's preflight returns: the work that is due, and the consent that it needs.

A plan is only data. The role's tasks do the work.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path

from ..._versions.model import Advice
from ..base import Json
from ..facts import HostFacts
from ..files import read_bytes
from ..processes import GpuProcess, find_gpu_processes
from . import disruptions
from .disruptions import Disruption
from .markers import PendingMarker


@dataclass
class Host:
    """This is the host as a preflight finds it."""

    facts: HostFacts
    # This is the path of the NVML binding that the controller has sent.
    binding: str
    # This directory is removed when the task ends.
    scratch: Path
    # This maps the path of each file that the role can write to the SHA-1 of the content that it would write.
    checksums: Mapping[str, str]
    # In a preview, the roles before this one have not done their work.
    is_preview: bool
    # An upgrade leaves out a host whose GPUs cannot run the driver, and goes on with the others.
    fails_if_blocked: bool = True
    today: date = field(default_factory=date.today)

    @cached_property
    def holders(self) -> list[GpuProcess]:
        return find_gpu_processes(self.facts)

    @cached_property
    def daemon_reload_disruption(self) -> Disruption:
        return disruptions.of_daemon_reload(self.holders)

    def is_outdated(self, path: Path) -> bool:
        content = read_bytes(path)
        return content is None or checksum(content) != self.checksums.get(str(path))


@dataclass
class Plan:
    # Each step is an imperative, such as "load the kernel modules", and what it would disrupt.
    steps: list[tuple[str, Disruption | None]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)
    # A preflight that finds the host working says so here, which saves the role its last check.
    status: str = ""
    files_to_write: list[Path] = field(default_factory=list)
    files_to_remove: list[Path] = field(default_factory=list)
    units_to_stop: list[str] = field(default_factory=list)
    # The role sets these markers before its first change.
    markers: list[PendingMarker] = field(default_factory=list)
    # These keys of the result belong to one role.
    details: Json = field(default_factory=dict)

    def add(self, step: str, disruption: Disruption | None = None) -> None:
        self.steps.append((step, disruption))

    def write(self, path: Path, marker: PendingMarker | None = None) -> None:
        self.add(f"write {path}")
        self.files_to_write.append(path)
        if marker is not None:
            self.markers.append(marker)

    def write_if_outdated(self, host: Host, path: Path, marker: PendingMarker | None = None) -> bool:
        is_outdated = host.is_outdated(path)
        if is_outdated:
            self.write(path, marker)
        return is_outdated

    def remove(self, *paths: Path) -> bool:
        """Plan to remove those of the files that exist, and return whether there are any."""
        existing = [path for path in paths if os.path.lexists(path)]
        for path in existing:
            self.add(f"remove {path}")
        self.files_to_remove += existing
        return bool(existing)

    def as_result(self, consent_variable: str, *, has_consent: bool) -> Json:
        refused = [] if has_consent else [(step, disruption) for step, disruption in self.steps if disruption]
        remediation = disruptions.consent_remediation(consent_variable)
        causes = [f"The role has to {step}. That {disruption}." for step, disruption in refused]
        return {
            "pending": bool(self.steps),
            "steps": [f"{step}, which {disruption}" if disruption else step for step, disruption in self.steps],
            "notes": self.notes,
            "advice": [advice.as_dict() for advice in self.advice],
            "status": self.status,
            "has_consent": has_consent,
            "consent_variable": consent_variable,
            "consent_refusals": [f"Consent is needed: the role {cause}. {remediation}" for _, cause in refused],
            "refusal": "\n".join([*causes, f"Nothing was changed. {remediation}"]) if refused else "",
            # A playbook's summary names together the hosts whose plans differ only in the processes that they disrupt.
            "outline": {
                "steps": [step for step, _ in self.steps],
                "disruptions": [f"{step}, which {disruption}" for step, disruption in self.steps if disruption],
                "remediation": remediation,
            },
            "markers": sorted({marker.name for marker in self.markers}),
            "directories": sorted({str(path.parent) for path in self.files_to_write if not path.parent.exists()}),
            "write": [str(path) for path in self.files_to_write],
            "overwrite": [str(path) for path in self.files_to_write if path.exists()],
            "remove": [str(path) for path in _with_emptied_directories(self.files_to_remove)],
            "stop": self.units_to_stop,
            **self.details,
        }


def checksum(content: bytes) -> str:
    """Return what Ansible's filter `checksum` returns."""
    return hashlib.sha1(content, usedforsecurity=False).hexdigest()


def _with_emptied_directories(files: list[Path]) -> list[Path]:
    """Return the files, where a directory that a role has made stands for its files if it holds no others."""

    def is_emptied(directory: Path) -> bool:
        is_ours = directory.match("gpufleet") or directory.match("*.service.d")
        return is_ours and set(directory.iterdir()) <= set(files)

    return list(dict.fromkeys(path.parent if is_emptied(path.parent) else path for path in files))
