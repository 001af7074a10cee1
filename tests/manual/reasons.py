"""This module lists the reasons of conditions, from the comments in their enums."""

import re

from plugins.module_utils._engine.reasons import Reason
from plugins.module_utils._host import conditions as host

from .comments import UndescribedError, attributes_of, description_above
from .markdown import table

_HEADER = ("Reason", "Meaning", "Waiting helps", "Next step")
_ANSWERS = {"helps": "yes", "may help": "maybe", "does not help": "no"}
_COMMENT = re.compile(rf"(.+) Waiting ({'|'.join(_ANSWERS)})\. ?(.*)")


def content():
    groups = []
    for reason in Reason:
        if introduction := description_above(*attributes_of(Reason)[reason.name], marker="# "):
            groups.append((introduction, []))
        groups[-1][1].append(_row(reason))
    return {
        "groups": [(introduction, table(_HEADER, rows)) for introduction, rows in groups],
        "of_facts": table(_HEADER, map(_row, host.Reason)),
        "of_roles": table(_HEADER, map(_row, host.ReadinessReason)),
    }


def _row(reason):
    match = _COMMENT.fullmatch(description_above(*attributes_of(type(reason))[reason.name]))
    if not match:
        wanted = 'a `#:` comment with its meaning, "Waiting helps.", "Waiting may help." or "Waiting does not help."'
        raise UndescribedError(f"The reason {reason.value}", f"{wanted}, and the next step")
    meaning, answer, next_step = match.groups()
    return f"`{reason.value}`", meaning, _ANSWERS[answer], next_step
