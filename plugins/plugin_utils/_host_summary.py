"""Make one summary of what the roles have done on all hosts. Hosts with the same outcome share their lines."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ..module_utils._common.data import Json
from ..module_utils._common.text import pluralize, truncate_lines, truncate_list

_ROLE_ORDER = ("driver", "fabric_manager", "mig", "container_toolkit", "dcgm", "sentinel")
_MAX_NAMES, _MAX_GROUPS = 6, 8
# A shorter text, such as a next step, is repeated where it applies.
_SHORTEST_SHARED_PROBLEM = 120
_REFUSED = "The real run would be refused."
_UNFINISHED_UPGRADE = "An upgrade was not finished, so the node may still be drained. Run gpufleet.nvidia.upgrade."
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class Failure(NamedTuple):
    # Hosts share this text, so it has none of their own processes.
    cause: str
    # This is the whole error of one host, for the artifact and for a rollout's record.
    message: str
    role: str = ""
    # The role had begun its changes when this task failed.
    unfinished_task: str = ""
    details: Sequence[str] = ()


class RoleOutcome(NamedTuple):
    result: Json
    outline: Json
    # These steps are those of the role's last run and of its earlier ones, as before a reboot.
    done: list[str]
    remarks: list[str]

    @classmethod
    def of(cls, plan: Json, result: Json, earlier: RoleOutcome | None) -> RoleOutcome:
        steps = [] if result["pending"] else plan["outline"]["steps"]
        remarks = [line for line in result["summary"][len(plan["steps"]) :] if line not in plan["consent_refusals"]]
        return cls(result, plan["outline"], list(dict.fromkeys([*(earlier.done if earlier else []), *steps])), remarks)

    def lines(self, *, is_preview: bool) -> list[str]:
        if is_preview:
            return [*(f"would {step}" for step in self.outline["steps"]), *self.remarks]
        return [*(f"did {step}" for step in self.done), *([] if self.result["pending"] else self.remarks)]


class HostOutcome(NamedTuple):
    roles: Mapping[str, RoleOutcome]
    failure: Failure | None = None
    # A scheduler drains this host before the roles run.
    is_drained: bool = False

    @property
    def is_changed(self) -> bool:
        return any(role.result["changed"] or role.done for role in self.roles.values())

    def with_refusal(self) -> HostOutcome:
        """Return the outcome of a preview, which fails if the real run would be refused."""
        refused = [role for role in self.roles.values() if role.result["needs_consent"]]
        if self.failure or not refused:
            return self
        remediations = dict.fromkeys(role.outline["remediation"] for role in refused)
        refusals = dict.fromkeys(line for role in refused for line in role.result["consent_refusals"])
        cause = "\n".join([f"{_REFUSED} The steps above that disrupt GPU work need consent.", *remediations])
        return self._replace(failure=Failure(cause, f"{_REFUSED} " + "\n".join(refusals)))

    def artifact(self, *, is_preview: bool) -> Json:
        results = [self.roles[role].result for role in _ROLE_ORDER if role in self.roles]
        return {
            "preview": is_preview,
            "failed": bool(self.failure),
            "driver": self.roles["driver"].result.get("version", "") if "driver" in self.roles else "",
            "reasons": [self.failure.message] if self.failure else [],
            "summary": [line for result in results for line in result["summary"]],
        }


def refusal_of(role: str, outline: Json, message: str) -> Failure:
    cause = f"The role has to disrupt GPU work, and has no consent. It has changed nothing.\n{outline['remediation']}"
    return Failure(cause, message, role, details=[f"would {step}" for step in outline["disruptions"]])


def role_lines(hosts: Mapping[str, HostOutcome], *, is_preview: bool, is_complete: bool = False) -> list[str]:
    """Return what each role has done or would do. Unless `is_complete`, long lists are cut."""
    lines = []
    for role in _ROLE_ORDER:
        outcomes = {name: host.roles[role] for name, host in hosts.items() if role in host.roles}
        groups = _group(outcomes, lambda outcome: tuple(outcome.lines(is_preview=is_preview)))
        groups.pop((), None)
        blocks = []
        for texts, group in groups.items():
            disruptions = {
                name: [f"{_verb(hosts[name], is_preview)} {step}" for step in outcome.outline["disruptions"]]
                for name, outcome in group.items()
                if is_preview or not outcome.result["pending"]
            }
            body = [*texts, *_details(disruptions, is_complete)]
            blocks.append(_block(f"{role} on {_names(group, is_complete)}", body))
        lines += _first_blocks(blocks, is_complete)
    return lines


def failure_lines(
    failures: Mapping[str, Failure], *, is_complete: bool = False, first_with: Callable[[str, str], str] | None = None
) -> list[str]:
    """`first_with` takes a problem and a host that has it, and returns the host under which it was first told."""
    blocks, told = [], dict[str, str]()
    for (cause, role, task), group in _group(failures, lambda one: (one.cause, one.role, one.unfinished_task)).items():
        details = _details({name: failure.details for name, failure in group.items()}, is_complete)
        body = [*details, *_problem_lines(cause, next(iter(group)), first_with or told.setdefault)]
        if task:
            body.append(f'The work has stopped half-way, at "{task}". Fix the cause, and run again to finish it.')
        blocks.append(_block(f"{f'{role} failed' if role else 'Failed'} on {_names(group, is_complete)}", body))
    return _first_blocks(blocks, is_complete)


def unfinished_upgrades(hosts: Mapping[str, HostOutcome]) -> list[str]:
    drivers = {name: host.roles["driver"] for name, host in hosts.items() if "driver" in host.roles}
    names = [
        name for name, driver in drivers.items() if driver.result.get("is_in_upgrade") and driver.result["version"]
    ]
    return [f"{truncate_list(names, _MAX_NAMES)}: {_UNFINISHED_UPGRADE}"] if names else []


def totals(hosts: Mapping[str, HostOutcome], *, is_preview: bool) -> str:
    def state(host: HostOutcome) -> str:
        if host.failure:
            return "would fail" if is_preview else "failed"
        if host.is_changed:
            return "would change" if is_preview else "changed"
        return "unchanged"

    counts = sorted(Counter(map(state, hosts.values())).items())
    return f"{pluralize(len(hosts), 'host')}: {', '.join(f'{count} {name}' for name, count in counts)}."


def _problem_lines(cause: str, host: str, first_with: Callable[[str, str], str]) -> list[str]:
    """A cause can list several problems, each with indented details. Hosts may share only some of them."""
    lines: list[str] = []
    for problem in re.split(r"\n(?! )", cause):
        first = first_with(problem, host) if len(problem) >= _SHORTEST_SHARED_PROBLEM else host
        if first == host:
            lines += problem.split("\n")
        elif (reference := f"As on {first}, above.") not in lines:
            lines.append(reference)
    return lines


def _verb(host: HostOutcome, is_preview: bool) -> str:
    if not is_preview:
        return "did"
    return "without the drain, it would" if host.is_drained else "would"


def _group(items: Mapping[str, T], key: Callable[[T], K]) -> dict[K, dict[str, T]]:
    """The largest group comes first."""
    groups: dict[K, dict[str, T]] = {}
    for name, item in items.items():
        groups.setdefault(key(item), {})[name] = item
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def _details(by_host: Mapping[str, Iterable[str]], is_complete: bool) -> list[str]:
    lines = [f"{name}: {line}" for name, own in by_host.items() for line in own]
    return lines if is_complete else truncate_lines(lines)


def _names(hosts: Collection[str], is_complete: bool) -> str:
    return truncate_list(hosts, len(hosts) if is_complete else _MAX_NAMES)


def _block(subject: str, body: Sequence[str]) -> list[str]:
    return [f"{subject}: {body[0]}"] if len(body) == 1 else [f"{subject}:", *(f"  {line}" for line in body)]


def _first_blocks(blocks: Sequence[Sequence[str]], is_complete: bool) -> list[str]:
    shown = blocks if is_complete else blocks[:_MAX_GROUPS]
    lines = [line for block in shown for line in block]
    if omitted := len(blocks) - len(shown):
        lines.append(f"Add -v to see {pluralize(omitted, 'more group')} of hosts.")
    return lines
