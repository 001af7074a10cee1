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
# A long line goes on in indented ones.
_PARAGRAPH = re.compile(r"(?m)^.+\n(?:  .*\n)*")
# Advice on a driver's end of life depends on the date. CRDs and the namespace may be there from an earlier test.
_BY_CIRCUMSTANCE = re.compile(r"end\s+of\s+life|^(create|update) (\d+ )?(CustomResourceDefinitions?|Namespace)\b")
_PREVIEW = "This was a preview."
_PROGRESS_LINES, _SUMMARY_LINES = 8, 40
# These differ from run to run: times, durations, ports, process IDs, retries, and the names that Kubernetes generates.
_VARYING = re.compile(
    r"""(?x)
    ((Mon|Tue|Wed|Thu|Fri|Sat|Sun)\ )?\d{4}-\d\d-\d\d([T\ ]\d\d:\d\d(:\d\d)?)?
    | \b\d\d:\d\d(:\d\d)?\b
    | \b(\d+(\.\d+)?\ ?(ms|s|m|h|d|min))+\b
    | (?<=127\.0\.0\.1:)\d+
    | (?<=\(pid\ )\d+
    | \d+\ reconciliations?
    | (-[bcdfghjklmnpqrstvwxz2-9]{8,10})?-[bcdfghjklmnpqrstvwxz2-9]{5}\b
    """
)


def _lines(text):
    text = _PARAGRAPH.sub(lambda found: "" if _BY_CIRCUMSTANCE.search(found[0]) else found[0], text)
    return [line.rstrip() for line in text.splitlines() if line.strip()]


def _progress_and_summary(printed):
    """The summary is what the last task with any text has printed. A preview, or another program, has no progress."""
    tasks = [lines for text in _BANNER.split(printed) if (lines := _lines(_ANSIBLES_OWN.sub("", text)))]
    everything = [line for lines in tasks for line in lines]
    summary = everything if _PREVIEW in printed or not tasks else tasks[-1]
    return everything[: -len(summary)], summary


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
        [" ".join(_VARYING.sub("*", line).split()) for line in lines]
        for lines in (_lines(shown)[-len(summary) :], summary)
    )
    # The order of nodes, and the place at which a line wraps, may change.
    if sorted(" ".join(before).replace(",", "").split()) == sorted(" ".join(after).replace(",", "").split()):
        return ""
    return "\n".join(difflib.unified_diff(before, after, "shown", "printed", lineterm="", n=0))
