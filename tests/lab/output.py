"""This module holds the rules for what a playbook prints under Ansible's default callback."""

import json
import re

_WIDTH, _LONGEST_LINE = 120, 600
# These are Ansible's own lines. Only the longer limit applies to them.
_BY_ANSIBLE = re.compile(
    r"(PLAY|TASK|RUNNING HANDLER) \[|(ok|changed|skipping|fatal|failed|included|Origin): |\[ERROR\]|\S+ +: ok=\d"
    r"|(---|\+\+\+) |\[WARNING\]: (provided hosts|Host '|Found variable|Module remote_tmp)| *\d+ "
)
_DIFF_HUNK = re.compile(r"(?m)^@@ .*(\n[-+ ].*)*")
_COLOR = re.compile(r"\x1b\[[\d;]*m")
# A shorter sentence, such as "Nothing was changed.", does not tell one failure from another.
_SHORTEST_CAUSE = 30


def failure_in(printed):
    """Return the text of the first failed task on one line, whether it is in the message or above it."""
    before, _, after = _COLOR.sub("", printed).partition("FAILED! => ")
    text = json.JSONDecoder().raw_decode(after)[0]["msg"]
    if text.startswith("The lines above"):
        text = before.rpartition("TASK [")[2].partition("\n")[2].partition("[ERROR]")[0]
    return unwrapped(text)


def unwrapped(printed):
    """Return the output with single spaces for all white space, so that a test can look for a wrapped phrase."""
    return " ".join(printed.split())


def check_output(printed, *, playbooks=1, max_skipped=5):
    """Fail unless the output of this many playbooks is readable. Skips are counted by task, however many hosts skip."""
    printed = _COLOR.sub("", printed).replace("\r\n", "\n")
    lines, tasks = printed.split("\n"), printed.split("\nTASK [")[1:]
    problems = [f"too long: {line}" for line in _DIFF_HUNK.sub("", printed).split("\n") if _is_too_long(line)]
    problems += [f"control code: {line!r}" for line in lines if not line.replace("\t", "").isprintable()]
    problems += [f"quoted list: {line}" for line in lines if re.match(r' +"(msg|summary)": \[$', line)]

    clusters = [line for line in lines if "Cluster: context" in line or "Cluster: no context" in line]
    problems += ["a cluster is named twice"] * (len(clusters) > len(set(clusters)))
    summaries = [task for task in tasks if "Report the outcome]" in task.partition("\n")[0]]
    # The operator playbook reports the spec that it has stored before it begins to run for ever.
    summaries = [task for task in summaries if not task.startswith("gpufleet.nvidia.operator :")]
    problems += [f"{len(summaries)} summaries"] * (len(summaries) > playbooks)
    skipped = [task for task in tasks if "\nskipping: [" in task and not re.search(r"\n(ok|changed|fatal): ", task)]
    problems += [f"{len(skipped)} skipped tasks"] * (len(skipped) > max_skipped * playbooks)

    if "FAILED! => " in printed:
        # Ansible quotes the playbook's lines around a failed task, and escapes the message in its line of JSON.
        told = unwrapped(re.sub(r"(?m)^ *\d+ .*$", "", printed).replace("\\n", " ").replace('\\"', '"'))
        sentences = re.split(r"(?<=[.:]) ", failure_in(printed).partition("Changed so far:")[0])
        # What ends in a colon is a subject.
        causes = [text for text in sentences if len(text) >= _SHORTEST_CAUSE and text.endswith(".")]
        problems += [f"told more than twice: {text}" for text in causes if told.count(text) > 2 * causes.count(text)]
    assert not problems, "\n".join([printed, *problems])


def _is_too_long(line):
    is_log_record = re.match(r"\d{4}-\d\d-\d\dT", line)
    # A name is never cut.
    is_one_word = len(line.split()) == 1
    return len(line) > (_LONGEST_LINE if _BY_ANSIBLE.match(line) or is_log_record or is_one_word else _WIDTH)
