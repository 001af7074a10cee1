"""Choose the few hosts that go through a rollout's next rounds, while the rest of the play waits."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

# Each round of a batch is included by the one before it, and deep nesting slows Ansible down.
_MAX_ROUNDS = 20
# The next hosts of the inventory are likely to get the next orders.
_SPARE_HOSTS = 5


class Batch(NamedTuple):
    hosts: Sequence[str] = ()
    number: int = 0
    rounds: int = 0
    # These have had an order in this batch, so they may still be under way in the next.
    ordered: Sequence[str] = ()

    def for_orders(self, ordered: Collection[str], in_play: Sequence[str]) -> Batch:
        """Return this batch with one more round, or else the next batch.

        Any host with an order may drop out of the play, so a batch needs a further one to plan the next round.
        The play's first host is always in it, because the rollout's options are that host's variables.
        """
        members = set(self.hosts) & set(in_play)
        has_spare = bool(members - set(ordered)) or len(members) == len(in_play)
        # The first round of a run has an order for every host, and the batch has to shrink after that.
        max_size = 3 * (len(ordered) + _SPARE_HOSTS)
        if members >= {*ordered, in_play[0]} and has_spare and len(members) <= max_size and self.rounds < _MAX_ROUNDS:
            return self._replace(rounds=self.rounds + 1, ordered=sorted({*self.ordered, *ordered}))
        last = max((index for index, name in enumerate(in_play) if name in ordered), default=0)
        spares = [name for name in (*in_play[last:], *in_play[:last]) if name not in ordered][:_SPARE_HOSTS]
        hosts = {in_play[0], *ordered, *spares}
        if len(hosts.union(self.ordered)) <= max_size:
            hosts.update(self.ordered)
        return Batch(sorted(hosts), self.number + 1, 1, sorted(ordered))
