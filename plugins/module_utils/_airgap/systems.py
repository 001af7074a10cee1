"""The nodes' operating systems, as a user lists them."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._common.errors import FleetError
from .._operands.driver.operating_systems import os_tag

EXAMPLE = "ubuntu24.04, or ubuntu24.04/6.8.0-45-generic with its kernel"


class System(NamedTuple):
    os_id: str
    version: str
    kernel: str

    @classmethod
    def parse(cls, text: str) -> System:
        if not (found := re.fullmatch(r"(?a)([a-z][a-z-]*)(\d[\d.]*)(?:/(\d[\w.+-]*))?", text.strip())):
            raise FleetError(f"systems: {text[:80]!r} is not a system such as {EXAMPLE}.")
        if found[1] == "ubuntu" and not re.fullmatch(r"\d\d\.\d\d", found[2]):
            raise FleetError(f"systems: {found[0][:80]!r} is not spelled as in an image's tag, such as ubuntu24.04.")
        return cls(*found.groups(""))

    @property
    def tag(self) -> str:
        return os_tag(self.os_id, self.version)

    def __str__(self) -> str:
        return "/".join(filter(None, (self.tag, self.kernel)))
