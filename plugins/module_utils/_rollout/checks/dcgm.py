"""This module reads the output of `dcgmi diag --json`, of DCGM 3 and 4."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._common.data import Json, dig
from ..._common.text import truncate_list

# DCGM 3 and 4 have these top keys.
_REPORT_KEYS = ("DCGM GPU Diagnostic", "DCGM Diagnostic")
# A run exits with 0 even if it skips most tests. So from these levels on, these tests must pass on each GPU.
_REQUIRED_FROM_LEVEL = {"memory": 2, "pcie": 2, "diagnostic": 3, "memtest": 4}
_NAMES_IN_VERSION_3 = {"gpu memory": "memory"}
# DCGM prints a warning as a failure. This one only says that persistence mode is off.
_PERSISTENCE_MODE_OFF = 29
_EXIT_TEST_FAILED = 226


class _Result(NamedTuple):
    category: str
    test: str
    # This is empty for a result that covers all GPUs.
    gpu: str
    status: str
    warnings: list[Json]

    @property
    def is_harmless_failure(self) -> bool:
        codes = {warning.get("error_id") for warning in self.warnings}
        return self.status == "Fail" and codes == {_PERSISTENCE_MODE_OFF}

    @property
    def has_passed(self) -> bool:
        return self.status == "Pass" or self.is_harmless_failure

    def __str__(self) -> str:
        texts = " ".join(dict.fromkeys(str(warning.get("warning", "")) for warning in self.warnings))
        return f"{self.test}{f' on GPU {self.gpu}' if self.gpu else ''}{f' ({texts})' if texts else ''}"


def dcgm_problem(log: str, level: int, exit_code: int) -> str:
    """Return why the run is no pass, or an empty string if it is one."""
    document = _first_document(log)
    report = next((document[key] for key in _REPORT_KEYS if isinstance(document.get(key), dict)), None)
    if report is None:
        return "DCGM printed no report."
    if error := report.get("runtime_error"):
        return f"DCGM could not run: {error}"
    results = list(_results(report))
    failed = [result for result in results if result.status == "Fail" and not result.is_harmless_failure]
    if failed:
        # The summary of a test repeats what its GPUs have said.
        on_gpus = {result.test for result in failed if result.gpu}
        return (
            f"{truncate_list([str(result) for result in failed if result.gpu or result.test not in on_gpus])} failed."
        )
    if missing := _missing_passes(results, level, _gpu_count(document)):
        return f"{truncate_list(missing)} did not run on every GPU, so the run proves nothing."
    is_explained = exit_code == _EXIT_TEST_FAILED and any(result.is_harmless_failure for result in results)
    return f"dcgmi exited with {exit_code}." if exit_code and not is_explained else ""


def _first_document(log: str) -> Json:
    """A container's log has standard error too, so other lines can surround the JSON."""
    for start in re.finditer(r"(?m)^\{", log):
        try:
            return dict(json.JSONDecoder().raw_decode(log, start.start())[0])
        except ValueError:
            continue
    return {}


def _mappings(items: Any) -> list[Json]:
    """DCGM 3 fills its lists by index, so they can hold null."""
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _results(report: Json) -> Iterator[_Result]:
    for category in _mappings(report.get("test_categories")):
        for test in _mappings(category.get("tests")):
            name = str(test.get("name", "")).lower()
            for result in _mappings(test.get("results")) + _mappings([test.get("test_summary")]):
                gpu = result.get("entity_id") if result.get("entity_group") == "GPU" else result.get("gpu_id")
                # DCGM 3.1 has one text in place of the list.
                warnings = result.get("warnings")
                yield _Result(
                    str(category.get("category", "")),
                    _NAMES_IN_VERSION_3.get(name, name),
                    "" if gpu is None else str(gpu),
                    str(result.get("status", "")),
                    [{"warning": warnings}] if isinstance(warnings, str) else _mappings(warnings),
                )


def _gpu_count(document: Json) -> int:
    groups = (group for group in _mappings(document.get("entity_groups")) if group.get("entity_group") == "GPU")
    return sum(len(_mappings(group.get("entities"))) for group in groups) or len(dig(document, "GPU Device IDs") or ())


def _missing_passes(results: list[_Result], level: int, gpu_count: int) -> list[str]:
    required = [test for test, lowest_level in _REQUIRED_FROM_LEVEL.items() if level >= lowest_level]
    # DCGM 4 has one test of the software for each GPU. DCGM 3 has several for all GPUs, and may skip some.
    if any(result.test == "software" and result.gpu for result in results):
        required.insert(0, "software")
    elif not any(result.category == "Deployment" and result.has_passed for result in results):
        return ["software", *required]
    gpu_count = max(gpu_count, len({result.gpu for result in results if result.gpu}), 1)
    return [
        test
        for test in required
        if len({result.gpu for result in results if result.test == test and result.gpu and result.has_passed})
        < gpu_count
    ]
