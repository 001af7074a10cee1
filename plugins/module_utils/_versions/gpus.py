"""This module knows the generations of GPUs, the drivers that each needs, and how to recognise them.

The agent on hosts includes this file, so it imports no other.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

OPEN, PROPRIETARY = "open", "proprietary"


class Generation(NamedTuple):
    name: str
    first_cuda: str = ""
    # This is None while the newest branch supports the generation.
    last_branch: int | None = None
    # This is empty if both types of kernel modules work.
    kernel_modules: str = ""
    # This matches a whole word in the product names of the generation's data center GPUs.
    products: str = ""
    # No source confirms the PCI ids and the needs of some generations, so those never block a driver.
    is_confirmed: bool = True


# These follow NVIDIA's architecture matrix. Their date is AS_OF in data.py.
GENERATIONS = {
    generation.name: generation
    for generation in (
        Generation("kepler", "6.0", 470, PROPRIETARY, r"K(20|40|80)[A-Z]{0,2}"),
        Generation("maxwell", "6.5", 580, PROPRIETARY, r"M(4|6|10|40|60)"),
        Generation("pascal", "8.0", 580, PROPRIETARY, r"P(4|6|40)|G?P100[A-Z]?"),
        Generation("volta", "9.0", 580, PROPRIETARY, r"G?V100[A-Z]{0,2}"),
        Generation("turing", "10.0", products=r"T4G?"),
        Generation("ampere", "11.0", products=r"A(2|10G?|16|30|40|100|800)"),
        Generation("ada", "11.8", products=r"L(4|20|40S?)|ADA"),
        Generation("hopper", "11.8", products=r"H(20|100|800)|G?H200"),
        Generation("blackwell", "12.8", kernel_modules=OPEN, products=r"G?B[123]00|BLACKWELL"),
        Generation("rubin", kernel_modules=OPEN, is_confirmed=False),
    )
}
_UNKNOWN = Generation("")
# NVIDIA numbers its devices by generation. Each of these ranges of PCI ids lasts until the next begins.
# Fermi and what came before it count as unknown.
_FIRST_PCI_IDS = (
    (0x0000, ""),
    (0x0FC0, "kepler"),
    (0x1040, ""),
    (0x1180, "kepler"),
    (0x1200, ""),
    (0x1280, "kepler"),
    (0x1340, "maxwell"),
    (0x15F0, "pascal"),
    (0x1600, "maxwell"),
    (0x1725, "pascal"),
    (0x1730, "maxwell"),
    (0x1B00, "pascal"),
    (0x1D80, "volta"),
    (0x1E00, "turing"),
    (0x2080, "ampere"),
    (0x2180, "turing"),
    (0x2200, "ampere"),
    (0x2300, "hopper"),
    (0x2400, "ampere"),
    (0x2680, "ada"),
    (0x2900, "blackwell"),
    (0x3000, "rubin"),
    (0x3100, "blackwell"),
)
# Some advice is about one product, which a host without a driver knows only by its PCI id.
_PRODUCTS_BY_PCI_ID = {0x2342: "GH200", 0x2348: "GH200", 0x2901: "B200", 0x2909: "B200", 0x2941: "GB200"}
# These are the data center GPUs among the generations that have a last branch. Their product names begin with Tesla.
_TESLA_PCI_IDS = frozenset(
    (
        *range(0x101E, 0x102F),
        *(0x118F, 0x1194, 0x13BD, 0x13F2, 0x13F3, 0x1431, 0x17FD),
        *(0x15F7, 0x15F8, 0x15F9, 0x1B38, 0x1B39, 0x1BB3, 0x1BB4),
        *range(0x1DB1, 0x1DB9),
        *(0x1DF0, 0x1DF2, 0x1DF5, 0x1DF6),
    )
)


class Gpu(NamedTuple):
    """Whatever is not known about a GPU is empty."""

    family: str = ""
    product: str = ""
    vbios: str = ""

    @classmethod
    def named(cls, architecture: str = "", product: str = "", vbios: str = "") -> Gpu:
        """Read the names that NVML, GFD and the DRA driver use. The product decides if the architecture is unknown."""
        family = next(iter(_words(architecture)), "").lower()
        if family not in GENERATIONS:
            matching = (name for name, known in GENERATIONS.items() if _has_word(product, known.products))
            family = next(matching, "")
        return cls(family, product, vbios)

    @classmethod
    def with_pci_id(cls, device: int) -> Gpu:
        family = next(name for first, name in reversed(_FIRST_PCI_IDS) if device >= first)
        return cls(family, "Tesla" if device in _TESLA_PCI_IDS else _PRODUCTS_BY_PCI_ID.get(device, ""))

    @property
    def generation(self) -> Generation:
        return GENERATIONS.get(self.family, _UNKNOWN)

    @property
    def kernel_modules(self) -> str:
        """Return the only type of kernel modules that can drive the GPU, or an empty string if both can."""
        return OPEN if self.is_product("GH200") else self.generation.kernel_modules

    def is_product(self, *words: str) -> bool:
        """Return whether the product's name has all of these words."""
        return set(words) <= set(_words(self.product))


def gpus_of_host(facts: Mapping[str, Any]) -> tuple[Gpu, ...]:
    """Return the kinds of GPUs in the facts of gpu_facts. The PCI bus tells of those that NVML cannot name."""
    named = {
        gpu.get("pci_address"): Gpu.named(gpu.get("architecture") or "", gpu["name"], gpu.get("vbios") or "")
        for gpu in facts.get("gpus", ())
        if gpu.get("name")
    }
    on_bus = facts.get("pci", {}).get("gpus", ())
    ids = (device.get("device_id") for device in on_bus if device.get("address") not in named)
    return tuple(sorted({*named.values(), *(Gpu.with_pci_id(int(device, 16)) for device in ids if device)}))


def last_branch(gpus: Iterable[Gpu]) -> int | None:
    """Return the last branch that supports all the GPUs, or None if the newest does."""
    return min(filter(None, (gpu.generation.last_branch for gpu in gpus)), default=None)


def newest_gpu(gpus: Iterable[Gpu]) -> Gpu:
    """Return the GPU that drivers support the longest, or an unknown one if there is none."""
    return max(gpus, key=lambda gpu: (gpu.generation.last_branch or float("inf"), bool(gpu.family)), default=Gpu())


def _words(name: str) -> list[str]:
    return re.findall(r"[A-Z0-9]+", name.upper())


def _has_word(name: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in _words(name))
