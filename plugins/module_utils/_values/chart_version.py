"""This module compares the version constraint of a release with the chart that our defaults follow."""

from __future__ import annotations

import re

from .._api.cluster_policy import CHART_VERSION

_CURRENT = tuple(int(number) for number in re.findall(r"\d+", CHART_VERSION))
_COMPARISON = re.compile(
    r"(?a)(?P<operator>[<>=!~^]{0,2})v?(?P<numbers>\d{1,4}(\.\d{1,4}){0,2})(\.[xX*]){0,2}([-+][\w.-]+)?"
)
_MAX_LENGTH = 200


def pins_other_chart(constraint: str) -> bool:
    """Return whether a constraint in Helm's syntax, such as `~24.6` or `<25`, rules out our chart's minor version.

    Text that is no constraint, such as the name of a branch, pins nothing.
    """
    if len(constraint) > _MAX_LENGTH:
        return False
    constraint = re.sub(r"(\S+) +- +(\S+)", r">=\1 <=\2", constraint)
    constraint = re.sub(r"(?<=[<>=~^]) +", "", constraint)
    return not any(
        all(_admits_current(comparison) for comparison in alternative.replace(",", " ").split())
        for alternative in constraint.split("||")
    )


def _admits_current(text: str) -> bool:
    comparison = _COMPARISON.fullmatch(text)
    if not comparison:
        return True
    version = tuple(map(int, comparison["numbers"].split(".")))
    # Patch releases share their defaults, so only the first two numbers are compared.
    wanted = version[:2]
    current = _CURRENT[: len(wanted)]
    match comparison["operator"]:
        case "<":
            return _CURRENT[: len(version)] < version
        case "<=" | "=<":
            return current <= wanted
        case ">" | ">=" | "=>":
            return current >= wanted
        case "^":
            return current[0] == wanted[0] and current >= wanted
        case "!=":
            return True
    return current == wanted
