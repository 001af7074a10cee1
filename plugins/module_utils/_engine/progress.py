"""This module words a run's progress: its steps, its waits, and how far long work has come."""

from __future__ import annotations

import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import timedelta

from .._common.context import ProgressCallback
from .._common.text import describe_count, truncate_lines, truncate_list
from .._common.times import format_duration
from .conditions import Condition, Reason
from .failure import merge_by_cause
from .plan import Step

# Work that ends sooner than this needs no count.
FIRST_COUNT_SECONDS = 5
# A count, or a wait that only changes its details, is printed again no sooner than this.
REPEAT_SECONDS = 30
_SENTENCE_END = re.compile(r"(?<=\.) ")


def describe_steps(steps: Iterable[Step]) -> list[str]:
    """Return the progress lines of steps that were applied together. Those for the same reason share a line."""
    groups = defaultdict(list)
    for step in (step for step in steps if step.log_progress):
        groups[step.why].append(step)
    lines = []
    for why, group in groups.items():
        names = [step.key.qualified_name for step in group]
        lines.append(f"{truncate_list(names, 10)}: {why}{group[-1].progress_suffix}")
    return truncate_lines(lines)


class Countdown:
    """This prints now and then how much of some work is done, and how long the rest takes at the pace so far."""

    def __init__(
        self, progress: ProgressCallback, title: str, noun: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._progress, self._title, self._noun, self._clock = progress, title, noun, clock
        self._total = self._remaining = self._printed = 0
        self._started_at = clock()
        self._print_at = self._started_at + FIRST_COUNT_SECONDS
        self._lock = threading.RLock()

    def update(self, remaining: int) -> None:
        with self._lock:
            now, self._remaining = self._clock(), remaining
            if remaining > self._total:
                self._total, self._started_at = remaining, now
            done = self._total - remaining
            if now >= self._print_at and remaining and done not in (0, self._printed):
                time_left = timedelta(seconds=(now - self._started_at) / done * remaining)
                self._progress(f"{self._title}: {describe_count(done, self._total, self._noun, time_left)}")
                self._print_at, self._printed = now + REPEAT_SECONDS, done

    def count_one(self) -> None:
        with self._lock:
            self.update(self._remaining - 1)


class WaitLog:
    """This prints each cause of a wait when it begins. Nodes that come and go do not print it again at once."""

    def __init__(self, progress: ProgressCallback, clock: Callable[[], float] = time.monotonic) -> None:
        self._progress, self._clock = progress, clock
        self._countdown = Countdown(progress, "Done so far", "node", clock)
        # This has the lines that were last printed for each cause, and when.
        self._printed: dict[tuple[Reason, str], tuple[list[str], float]] = {}
        self._told_sentences: dict[str, set[str]] = defaultdict(set)
        self._has_told_limit = False

    def log(self, conditions: Sequence[Condition]) -> None:
        now, causes, lines = self._clock(), defaultdict(list), []
        for condition in merge_by_cause(conditions):
            lists_nodes = len(condition.nodes) > 1 and condition.subject == truncate_list(condition.nodes)
            causes[condition.reason, "" if lists_nodes else condition.subject].append(condition)
        for cause, group in causes.items():
            texts = list(map(str, group))
            last_texts, printed_at = self._printed.get(cause, ([], now - REPEAT_SECONDS))
            if texts != last_texts and now - printed_at >= REPEAT_SECONDS:
                self._printed[cause] = texts, now
                lines += [self._without_repeats(condition) for condition in group if str(condition) not in last_texts]
        for line in truncate_lines(lines):
            self._progress(line)

    def _without_repeats(self, condition: Condition) -> str:
        """One crash goes through several reasons, and each has the same details. The run's failure tells them again."""
        told = self._told_sentences[condition.subject]
        first, *details = _SENTENCE_END.split(condition.message)
        message = " ".join([first, *(sentence for sentence in details if sentence not in told)])
        told.update(details)
        return str(replace(condition, message=message))

    def log_limit(self, conditions: Sequence[Condition], time_left: timedelta) -> None:
        """Say once how long the run goes on, if it has printed a wait that may need somebody's help."""
        if not self._has_told_limit and any(condition.remediation for condition in conditions):
            self._has_told_limit = True
            self._progress(f"Waiting for up to {format_duration(time_left)} more, until the run's wait_timeout.")

    def count_nodes(self, conditions: Sequence[Condition]) -> None:
        """A node that NFD has yet to label may have no GPU. No pace says when somebody will take a next step."""
        if not any(condition.remediation for condition in conditions):
            counted = (condition for condition in conditions if condition.reason != Reason.NOT_DISCOVERED)
            self._countdown.update(len({name for condition in counted for name in condition.nodes}))
