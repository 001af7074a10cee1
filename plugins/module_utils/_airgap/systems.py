"""This module parses the operating systems that a user lists for airgap_info."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._common.errors import FleetError
from .._operands.driver.operating_systems import os_tag

SYSTEM_EXAMPLE = "ubuntu24.04, or ubuntu24.04/6.8.0-45-generic with its kernel"


class System(NamedTuple):
    """A System is an operating system release, with an optional kernel."""

    os_id: str
    version: str
    kernel: str

    @classmethod
    def parse(cls, text: str) -> System:
        match = re.fullmatch(r"([a-z][a-z-]*)(\d[\d.]*)(?:/(\d[\w.+-]*))?", text.strip(), re.ASCII)
        if not match:
            raise FleetError(f"systems: {text[:80]!r} is not a system such as {SYSTEM_EXAMPLE}.")
        os_id, version, kernel = match.groups(default="")
        if os_id == "ubuntu" and not re.fullmatch(r"\d\d\.\d\d", version):
            raise FleetError(f"systems: {match[0][:80]!r} is not spelled as in an image's tag, such as ubuntu24.04.")
        return cls(os_id, version, kernel)

    @property
    def tag(self) -> str:
        return os_tag(self.os_id, self.version)

    def __str__(self) -> str:
        return f"{self.tag}/{self.kernel}" if self.kernel else self.tag
