"""This module checks the DCGM exporter's list of counters, by the rules of dcgm-exporter 4.8."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import get_close_matches

from ..._common.text import MAX_LISTED
from .findings import Finding

_METRIC_TYPES = ("gauge", "counter", "histogram", "summary", "label")
_FIELD_NAME = re.compile(r"(?a)DCGM_(FI|EXP)_\w+|dcgm_\w+")
# Go's CSV reader takes a quote only as the first character of a cell, which Python's does not insist on.
_CELL = r'(?:"(?:[^"]|"")*+"|[^",\n]*+)'
_RECORD = re.compile(rf"#[^\n]*+\n|(?P<cells>{_CELL}(?:,{_CELL})*+)\n|(?P<malformed>[^\n]*+)\n")
_CELLS_IN_RECORD = 3
# Each release of DCGM adds fields, so only a near miss of a much-used one is reported, and only as a warning.
_COMMON_FIELDS = """
    DEV_SM_CLOCK DEV_MEM_CLOCK DEV_MEMORY_TEMP DEV_GPU_TEMP DEV_POWER_USAGE DEV_TOTAL_ENERGY_CONSUMPTION
    DEV_PCIE_REPLAY_COUNTER DEV_GPU_UTIL DEV_MEM_COPY_UTIL DEV_ENC_UTIL DEV_DEC_UTIL DEV_XID_ERRORS DEV_FB_FREE
    DEV_FB_USED DEV_FB_TOTAL DEV_FB_RESERVED DEV_VGPU_LICENSE_STATUS DEV_UNCORRECTABLE_REMAPPED_ROWS
    DEV_CORRECTABLE_REMAPPED_ROWS DEV_ROW_REMAP_FAILURE DRIVER_VERSION PROF_GR_ENGINE_ACTIVE PROF_SM_ACTIVE
    PROF_SM_OCCUPANCY PROF_PIPE_TENSOR_ACTIVE PROF_DRAM_ACTIVE PROF_PCIE_TX_BYTES PROF_PCIE_RX_BYTES
    DEV_XID_ERROR DEV_ROW_REMAP_FAILED
"""
_MIN_SIMILARITY = 0.92


def check_counters(text: str) -> list[Finding]:
    findings: list[Finding] = []
    line, has_records = 1, False
    for record in _RECORD.finditer(text.replace("\r\n", "\n") + "\n"):
        if record["cells"] or record["malformed"]:
            has_records = True
            for finding in _check_record(record["cells"]):
                findings.append(finding._replace(message=f"its line {line} {finding.message}"))
        line += record[0].count("\n")
        if len(findings) > MAX_LISTED:
            break
    return findings if has_records else [Finding("it lists no counter.", is_rejected=False)]


def _check_record(record: str | None) -> Iterator[Finding]:
    if record is None:
        yield Finding("has a stray quote. A quoted cell must start right after its comma.")
        return
    cells = [cell.strip(" ") for cell in re.findall(rf"(?:^|,)({_CELL})", record)]
    if len(cells) != _CELLS_IN_RECORD:
        yield Finding(
            "must have a field, a metric type and a help text, with no further comma. "
            "A comment or an empty line must not be indented."
        )
        return
    name, metric_type = (cell.strip('" ') for cell in cells[:2])
    if not _FIELD_NAME.fullmatch(name):
        yield Finding("must start with the name of a DCGM field, such as DCGM_FI_DEV_GPU_TEMP.")
    elif metric_type not in _METRIC_TYPES:
        # The exporter does not check the type of the counters that it computes itself.
        yield Finding(f"must have one of the types {', '.join(_METRIC_TYPES)}.", not name.startswith("DCGM_EXP_"))
    elif similar := _similar_field(name):
        yield Finding(f"may mean {similar}. The exporter stops at a field that it does not know.", is_rejected=False)


def _similar_field(name: str) -> str:
    short_name, common = name.removeprefix("DCGM_FI_"), _COMMON_FIELDS.split()
    matches = [] if short_name in common else get_close_matches(short_name, common, n=1, cutoff=_MIN_SIMILARITY)
    return f"DCGM_FI_{matches[0]}" if matches else ""
