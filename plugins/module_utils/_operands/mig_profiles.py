"""This module holds the default MIG layouts, in mig-parted's format. A node selects one by name."""

from __future__ import annotations

import json

from .._api import image_versions as versions
from .._common.data import Json

# The profiles are grouped by how many instances fill a GPU. Each profile has a layout named `all-<profile>`.
_PROFILES_BY_COUNT = {
    7: "1g.5gb 1g.12gb 1g.18gb 1g.23gb 1g.34gb",
    4: "1g.6gb 1g.20gb 1g.24gb 1g.24gb+gfx 1g.24gb-me 1g.36gb 1g.45gb 1g.47gb 1g.67gb 1g.70gb",
    3: "2g.10gb 2g.20gb 2g.24gb 2g.35gb 2g.36gb 2g.45gb 2g.47gb 2g.67gb 2g.70gb",
    2: """2g.12gb 2g.48gb 2g.48gb+gfx 2g.48gb-me
        3g.20gb 3g.40gb 3g.47gb 3g.48gb 3g.71gb 3g.72gb 3g.90gb 3g.93gb 3g.95gb 3g.135gb 3g.139gb""",
    1: """1g.5gb+me 1g.6gb+me 1g.10gb+me 1g.12gb+me 1g.18gb+me 1g.23gb+me 1g.24gb+me 1g.34gb+me 1g.35gb+me
        1g.24gb+me.all 2g.12gb+me 2g.48gb+me.all
        4g.20gb 4g.24gb 4g.40gb 4g.47gb 4g.48gb 4g.71gb 4g.72gb 4g.90gb 4g.93gb 4g.95gb 4g.96gb 4g.96gb+gfx
        4g.135gb 4g.139gb
        7g.40gb 7g.80gb 7g.94gb 7g.96gb 7g.141gb 7g.144gb 7g.180gb 7g.186gb 7g.189gb 7g.269gb 7g.278gb""",
}

# GPUs are identified by their PCI device IDs.
_40_GB = "20B0 20B1 20F1 20F6"  # A100, A800
_80_GB = "2330 2331 2322 20B2 20B5 20F3 20F5 2324"  # H100, H800, A100, A800
_H200 = "2335"
_GB200 = "2941"
_GB300 = "31C2"
_H100_NVL = "2321"

# For these profiles, the number of instances depends on the GPU.
_COUNTS_BY_GPU = {"1g.10gb": {_80_GB: 7, _40_GB: 4}, "1g.35gb": {_H200: 4, _GB300: 7}}

# `all-balanced` is two instances of the first profile and one of each other.
_BALANCED_PROFILES = {
    _GB200: "1g.23gb 2g.47gb 3g.93gb",
    "2BB5": "1g.24gb 2g.48gb",  # RTX PRO 6000
    "2901": "1g.23gb 2g.45gb 3g.90gb",  # B200
    "2348": "1g.18gb 2g.36gb 3g.72gb",  # GH200 144 GB
    f"{_H200} 233B": "1g.18gb 2g.35gb 3g.71gb",  # H200, H200 NVL
    f"{_H100_NVL} 233A": "1g.12gb 2g.24gb 3g.47gb",  # H100 NVL, H800 NVL
    _80_GB: "1g.10gb 2g.20gb 3g.40gb",
    _40_GB: "1g.5gb 2g.10gb 3g.20gb",
    "20B7": "1g.6gb 2g.12gb",  # A30
    "2342 233D 20B6 2329": "1g.12gb 2g.24gb 3g.48gb",  # GH200, H100, PG506 and H20 with 96 GB
    "3182": "1g.34gb 2g.67gb 3g.135gb",  # B300
    _GB300: "1g.35gb 2g.70gb 3g.139gb",
}


def named_layouts() -> Json:
    layouts: Json = {"all-disabled": [{"devices": "all", "mig-enabled": False}], "all-enabled": [_layout_entry({})]}
    for count, profiles in _PROFILES_BY_COUNT.items():
        # A layout's name is used as a label value, which cannot contain a plus sign.
        layouts |= {
            f"all-{profile.replace('+', '.')}": [_layout_entry({profile: count})] for profile in profiles.split()
        }
    for profile, counts in _COUNTS_BY_GPU.items():
        layouts[f"all-{profile}"] = [
            _layout_entry({profile: count}, device_ids) for device_ids, count in counts.items()
        ]
    layouts["all-balanced"] = _balanced_layout(_BALANCED_PROFILES)
    return layouts


def _layouts_for(image: str) -> Json:
    """Return the layouts that this MIG manager can read, each with the meaning that its own chart gave it.

    The manager applies its node's layout when it starts, so another meaning would partition the GPUs anew.
    """
    layouts = named_layouts()
    if versions.predates(image, versions.MIG_MANAGER_KNOWS_GB300):
        layouts["all-1g.35gb"] = [_layout_entry({"1g.35gb": 4})]
    knows_gb200 = not versions.predates(image, versions.MIG_MANAGER_KNOWS_GB200)
    if knows_gb200 and versions.predates(image, versions.MIG_MANAGER_HAS_186_GB_GB200):
        layouts["all-1g.24gb"] = [_layout_entry({"1g.24gb": 7}, _GB200), _layout_entry({"1g.24gb": 4}, _H100_NVL)]
        layouts["all-balanced"] = _balanced_layout(_BALANCED_PROFILES | {_GB200: "1g.24gb 2g.47gb 3g.95gb"})
    if versions.predates(image, versions.MIG_MANAGER_PARSES_ALL_PROFILES):
        layouts = {name: layout for name, layout in layouts.items() if not name.endswith(("-me", ".me.all"))}
    return layouts


def default_layouts(image: str) -> str:
    """Return mig-parted's configuration file. Each layout is a line of JSON, which is faster to write than YAML."""
    lines = "".join(f"  {name}: {json.dumps(layout)}\n" for name, layout in _layouts_for(image).items())
    return f"version: v1\nmig-configs:\n{lines}"


def _balanced_layout(profiles_by_gpu: dict[str, str]) -> list[Json]:
    return [_layout_entry(_balanced_instances(profiles), ids) for ids, profiles in profiles_by_gpu.items()]


def _balanced_instances(profiles: str) -> dict[str, int]:
    smallest, *larger = profiles.split()
    return {smallest: 2, **dict.fromkeys(larger, 1)}


def _layout_entry(instances: dict[str, int], device_ids: str = "") -> Json:
    device_filter = [f"0x{device_id}10DE" for device_id in device_ids.split()]
    entry = {"devices": "all", "mig-enabled": True, "mig-devices": instances}
    return {"device-filter": device_filter, **entry} if device_filter else entry
