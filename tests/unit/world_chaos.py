"""This module interleaves the runs of a model test. Some read through a cache that lags, and some read live."""

from functools import cached_property, partial

from .upgrade_runs import reconcile_in_steps
from .world_api import LaggingCache, WorldApi


class Period:
    """A run may miss what happens while it is under way, but not what was so from its beginning to its write."""

    def __init__(self, api):
        self._api, self._first_snapshot = api, api.now()

    @cached_property
    def _beginning(self):
        return self._api.read(self._first_snapshot)

    def at_first(self, fact):
        return fact(self._beginning)

    def throughout(self, fact):
        """Return what `fact` says of a Reading, if it says the same at both ends of the period."""
        at_first = fact(self._beginning)
        return at_first if at_first and at_first == fact(self._api.read(self._api.now())) else None


class Runs:
    def __init__(self, world, random, meanwhile, count=3):
        """`meanwhile` is one random action, which may come between two live reads."""
        self._world, self._random, self._meanwhile = world, random, meanwhile
        self._api = WorldApi(world)
        self._runs = [iter(())] * count
        self._caches = [self._new_cache() for _ in range(count)]
        self._busy = set()

    def advance(self, index):
        """Take a run one step further, and return whether it has ended."""
        if index in self._busy:
            return False
        self._busy.add(index)
        has_ended = next(self._runs[index], "ended") == "ended"
        self._busy.remove(index)
        return has_ended

    def start(self, index, planner, check=lambda _period, _step, _reading: None):
        on_write = partial(check, Period(self._api))
        self._runs[index] = reconcile_in_steps(self._world, planner, self._random, on_write, self._caches[index])

    def kill(self, index):
        if index not in self._busy:
            self._runs[index] = iter(())
            self._caches[index] = self._new_cache() if self._random.random() < 0.3 else self._caches[index]

    def end_all(self):
        """End the runs but keep their caches, and return whether that was possible."""
        if not self._busy:
            self._runs = [iter(())] * len(self._runs)
        return not self._busy

    def _new_cache(self):
        return LaggingCache(self._api, self._random, self._between_reads) if self._random.random() < 0.7 else None

    def _between_reads(self):
        if self._busy and self._random.random() < 0.2:
            self._meanwhile()
