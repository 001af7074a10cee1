"""This module compares the doctor's report with what a test expects, and with readiness."""

from collections import defaultdict
from typing import NamedTuple

from ...lab import ansible
from ...lab.api import eventually

MANUAL = (ansible.ROOT / "docs" / "doctor.md").read_text()


class Diagnosis(NamedTuple):
    state: str
    link: str
    reason: str
    # The table in docs/doctor.md quotes this part of the message, so that users can search for it.
    documented_phrase: str

    def matches(self, node):
        if (node["state"], node["link"], node["reason"]) != (self.state, self.link, self.reason):
            return False
        return self.documented_phrase in node["cause"] and bool(node["next_step"]) == bool(self.link)


HEALTHY = Diagnosis("healthy", "", "", "")


def by_name(report):
    return {node["name"]: node for node in report["nodes"]}


def _eventually_none(find_differences):
    differences = {}

    def are_gone():
        differences.clear()
        differences.update(find_differences())
        return not differences

    try:
        eventually(are_gone)
    except AssertionError as error:
        error.add_note("These nodes differ:\n" + "\n".join(map(str, differences.items())))
        raise


def await_diagnoses(doctor, expected, **params):
    """Return the first report in which each node has its expected diagnosis, and all other nodes are healthy."""
    reports = []

    def mismatches():
        reports.append(doctor(**params))
        nodes = by_name(reports[-1])
        return dict.fromkeys(expected.keys() - nodes.keys(), "not in the report") | {
            name: [node[key] for key in ("state", "link", "reason", "cause", "next_step")]
            for name, node in nodes.items()
            if not expected.get(name, HEALTHY).matches(node)
        }

    _eventually_none(mismatches)
    return reports[-1]


def await_agreement(doctor, run, silent=(), own_words=()):
    """Wait until the conditions of `run()` name each unhealthy node once, as the doctor does, and return its result.

    All pods are ready on the `silent` nodes, so they are not named. For those in `own_words` only the reason is equal.
    """
    results = []

    def disagreements():
        results.append(run())
        named = defaultdict(list)
        for condition in results[-1]["conditions"]:
            for name in condition["nodes"]:
                named[name].append(condition)
        nodes = by_name(doctor())
        return {
            name: (nodes.get(name), named[name])
            for name in nodes.keys() | named.keys()
            if not _agree(nodes.get(name), named[name], name in silent, name in own_words)
        }

    _eventually_none(disagreements)
    return results[-1]


def _agree(node, conditions, is_silent, has_own_words):
    if node is None or is_silent or node["state"] == "healthy":
        return not conditions
    if [condition["reason"] for condition in conditions] != [node["reason"]]:
        return False
    (condition,) = conditions
    # A condition that nodes share has the words of the first.
    if has_own_words or condition["nodes"][0] != node["name"]:
        return True
    is_same_cause = condition["message"].endswith(node["cause"].removeprefix(f"{condition['subject']}: "))
    is_same_step = node["next_step"].startswith(condition["remediation"] or ("Wait.", "Nothing"))
    return (
        is_same_cause
        and is_same_step
        and (condition["pod"], condition["container"]) == (node["pod"], node["container"])
    )
