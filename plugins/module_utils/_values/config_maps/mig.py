"""This module checks the MIG manager's files, by the rules of mig-parted v0.15.

The hosts' reader is not used, because it accepts layouts that mig-parted rejects, such as one without `devices`.
"""

from __future__ import annotations

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from .findings import Finding, GoInt, GoStruct, decode

_ATTRIBUTE = r"[a-zA-Z]([a-zA-Z0-9.]*[a-zA-Z0-9])?"
_PROFILE = re.compile(rf"(?a)(\d+c\.)?\d+g\.\d+gb([-+]{_ATTRIBUTE}(,{_ATTRIBUTE})*)?")
_PCI_ID = r"(0[xX][0-9a-fA-F]{5,8}|\d{6,10})"
_DEVICE_FILTER = re.compile(rf"(?a){_PCI_ID}(:\w+)?")


def _validate_devices(devices: Any) -> Any:
    if devices != "all" and not (isinstance(devices, list) and all(type(index) is int for index in devices)):
        raise ValueError("must be all, or a list of GPU indexes")
    return devices


def _validate_filter(given: Any) -> list[str]:
    filters = given if isinstance(given, list) else [given]
    if not all(isinstance(item, str) for item in filters):
        raise ValueError('must hold PCI IDs in quotes, such as "0x233010DE"')
    return [] if given == "" else filters


def _validate_profiles(counts: dict[str, int]) -> dict[str, int]:
    if not all(map(_PROFILE.fullmatch, counts)):
        raise ValueError("must have profiles such as 1g.10gb as its keys")
    if counts and not any(counts.values()):
        raise ValueError("must have a count above 0")
    return counts


def _with_text_keys(layouts: Any) -> Any:
    return {str(name): entries for name, entries in layouts.items()} if isinstance(layouts, dict) else layouts


class _Strict(GoStruct):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"), extra="forbid")
    has_exact_keys: ClassVar[bool] = True


class _Entry(_Strict):
    keeps_null: ClassVar[tuple[str, ...]] = ("mig-enabled",)

    devices: Annotated[Any, AfterValidator(_validate_devices)]
    device_filter: Annotated[list[str], BeforeValidator(_validate_filter)] = []
    mig_enabled: bool | None
    mig_devices: Annotated[dict[str, Annotated[GoInt, Field(ge=0)]], AfterValidator(_validate_profiles)] = {}

    @model_validator(mode="after")
    def _require_devices_only_if_enabled(self) -> Self:
        if self.mig_enabled and "mig_devices" not in self.model_fields_set:
            raise ValueError("needs mig-devices, or mig-devices: {} for none, because mig-enabled is true")
        if self.mig_devices and not self.mig_enabled:
            raise ValueError("has mig-devices, so it needs mig-enabled: true")
        return self


class _Layouts(_Strict):
    version: Literal["v1"]
    mig_configs: Annotated[
        dict[str, Annotated[list[_Entry], Field(min_length=1)]], Field(min_length=1), BeforeValidator(_with_text_keys)
    ] = {}


class _Clients(GoStruct):
    version: Any = ""
    systemd_services: list[Any] = Field([], alias="systemd-services")


def check_layouts(text: str) -> tuple[list[str], list[Finding]]:
    """Return the names of the layouts, of which an invalid file has none, and the file's mistakes."""
    layouts, findings = decode(_Layouts, text)
    if layouts is None:
        return [], findings
    if not layouts.mig_configs:
        findings.append(Finding.ignored(("mig-configs",), "is missing, so no node can be given a layout."))
    for name, entries in layouts.mig_configs.items():
        for index, entry in enumerate(entries):
            if not all(map(_DEVICE_FILTER.fullmatch, entry.device_filter)):
                location = ("mig-configs", name, index, "device-filter")
                findings.append(Finding.ignored(location, 'matches no GPU. Write PCI IDs such as "0x233010DE".'))
    return list(layouts.mig_configs), findings


def check_clients(text: str) -> list[Finding]:
    return decode(_Clients, text)[1]
