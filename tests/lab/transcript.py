"""This module shortens a command's output for the manual, and tells whether the manual still shows its substance."""

import difflib
import re

_BANNER = re.compile(r"(?m)^(?:PLAY|TASK|RUNNING HANDLER) \[.*\n")
_ANSIBLES_OWN = re.compile(
    r"""(?mx)
    ^PLAY\ RECAP\ [\s\S]*
    | ^(ok|changed|skipping|included|fatal|failed):\ .*\n
    | ^(FAILED\ -\ RETRYING|NO\ MORE\ HOSTS\ LEFT|\.\.\.ignoring).*\n
    # An error quotes the lines of the playbook in which it arose.
    | ^Origin:\ .*\n\n(\ *\d+(\ .*)?\n)*(\ *\^.*\n)?
    """
)
_PROGRESS_LINES, _SUMMARY_LINES = 6, 40
# These differ from run to run: times, durations, ports, and the names that Kubernetes generates.
_VARYING = re.compile(
    r"""(?x)
    ((Mon|Tue|Wed|Thu|Fri|Sat|Sun)\ )?\d{4}-\d\d-\d\d([T\ ]\d\d:\d\d(:\d\d)?)?
    | \b\d\d:\d\d(:\d\d)?\b
    | \b(\d+(\.\d+)?\ ?(ms|s|m|h|d|min))+\b
    | (?<=127\.0\.0\.1:)\d+
    | (-[bcdfghjklmnpqrstvwxz2-9]{8,10})?-[bcdfghjklmnpqrstvwxz2-9]{5}\b
    """
)


def _progress_and_summary(printed):
    """The summary is what the last task with any text has printed, or all the output of another program."""
    tasks = (_ANSIBLES_OWN.sub("", text) for text in _BANNER.split(printed))
    texts = [[line.rstrip() for line in text.splitlines() if line.strip()] for text in tasks if text.strip()]
    return [line for lines in texts[:-1] for line in lines], texts[-1] if texts else []


def _cut(lines, limit):
    return lines if len(lines) <= limit else [*lines[: limit // 2], "...", *lines[1 - limit // 2 :]]


def shortened(printed):
    """Return the output without Ansible's own lines, and without the middle of a long progress or summary."""
    progress, summary = _progress_and_summary(printed)
    return "".join(f"{line}\n" for line in _cut(progress, _PROGRESS_LINES) + _cut(summary, _SUMMARY_LINES))


def difference(shown, printed):
    """Return a diff if the summary that is shown is not the one that was printed. Progress depends on timing."""
    summary = _cut(_progress_and_summary(printed)[1], _SUMMARY_LINES)
    before, after = (
        sorted(" ".join(_VARYING.sub("*", line).split()) for line in lines)
        for lines in (shown.splitlines()[-len(summary) :], summary)
    )
    return "\n".join(difflib.unified_diff(before, after, "shown", "printed", lineterm="", n=0))
