"""Stands for election beside the loop, so that a long pass does not cost the Lease."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from .._common.errors import FleetError
from .._k8s.leader_election import LeaderElector
from .logger import Logger
from .probes import Heartbeat, tell_systemd
from .reconciliation import described_bug

_TURNS_IN_A_LEASE = 10
# Each turn also feeds the probe and systemd's watchdog.
_LONGEST_PAUSE = 10


class Leadership:
    def __init__(self, election: LeaderElector, pulse: Heartbeat, journal: Logger) -> None:
        self._election, self._pulse, self._journal = election, pulse, journal
        # Why it does not lead, and whether that is for want of an answer.
        self.hindrance, self.has_failed = "It had no time to ask for the Lease.", False

    @contextmanager
    def standing(self, on_each_turn: Callable[[], None]) -> Iterator[None]:
        """The Lease is freed at the end."""
        over, pause = threading.Event(), min(self._election.seconds / _TURNS_IN_A_LEASE, _LONGEST_PAUSE)

        def turns() -> None:
            while not over.wait(pause):
                self._take_turn()
                on_each_turn()

        tell_systemd("READY=1")
        on_each_turn()
        self._take_turn()
        thread = threading.Thread(target=turns, daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join(self._election.seconds)
            # Failing that, it expires.
            with suppress(FleetError):
                if not thread.is_alive():
                    self._election.resign()

    def _take_turn(self) -> None:
        election = self._election
        self._pulse.beat("election")
        if trouble := self._pulse.trouble:
            self._note(f"{trouble} It leaves {election.key} to a standby.", has_failed=True)
            return
        tell_systemd("WATCHDOG=1")
        try:
            election.take_turn()
        except Exception as error:  # noqa: BLE001
            cause = str(error) if isinstance(error, FleetError) else described_bug("The election", error)
            # One renewal that fails is no news, and an outage has one line whatever forms it takes.
            if not election.is_leading and not self.has_failed:
                self._note(f"Nothing is written without {election.key}. {cause}", has_failed=True)
        else:
            standby = f"{election.holder or 'Another instance'} holds {election.key}."
            self._note("" if election.is_leading else standby, has_failed=False)

    def _note(self, hindrance: str, *, has_failed: bool) -> None:
        self.hindrance, self.has_failed = hindrance, has_failed
        lead = "failed" if has_failed else "standing by"
        self._journal.state("lease", f"{lead}: {hindrance}" if hindrance else f"leading, as {self._election.identity}")
