"""This module runs leader election in a thread of its own, so that a long reconciliation does not cost the Lease."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from .._common.errors import FleetError
from .._engine.conditions import Condition, Reason
from .._k8s.leader_election import LeaderElector
from .logger import Logger
from .probes import Heartbeat, notify_systemd
from .reconciliation import internal_error

_RENEWALS_PER_LEASE = 10
# Each renewal also feeds the liveness probe and systemd's watchdog, so they must not be further apart than this.
_MAX_RENEWAL_SECONDS = 10


class Leadership:
    def __init__(self, elector: LeaderElector, heartbeat: Heartbeat, logger: Logger) -> None:
        self._elector = elector
        self._heartbeat = heartbeat
        self._logger = logger
        # This says why the instance is not the leader. It is a failure unless another instance leads.
        self.not_leading: Condition | None = Condition.waiting(
            Reason.NOT_LEADER, "", "It had no time to ask for the Lease."
        )

    @property
    def has_failed(self) -> bool:
        return self.not_leading is not None and self.not_leading.is_failure

    @contextmanager
    def campaign(self, on_each_renewal: Callable[[], None]) -> Iterator[None]:
        """Keep acquiring or renewing the Lease while the block runs, and release it at the end."""
        stopped = threading.Event()
        period = min(self._elector.lease_seconds / _RENEWALS_PER_LEASE, _MAX_RENEWAL_SECONDS)

        def renew_until_stopped() -> None:
            while not stopped.wait(period):
                self._try_acquire_or_renew()
                on_each_renewal()

        notify_systemd("READY=1")
        on_each_renewal()
        self._try_acquire_or_renew()
        thread = threading.Thread(target=renew_until_stopped, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join(self._elector.lease_seconds)
            # A Lease that cannot be released expires by itself.
            with suppress(FleetError):
                if not thread.is_alive():
                    self._elector.release()

    def _try_acquire_or_renew(self) -> None:
        elector = self._elector
        self._heartbeat.beat("election")
        if stuck := self._heartbeat.stuck_message:
            self._set_state(Condition.failed(Reason.NOT_LEADER, "", f"{stuck} It leaves {elector.key} to a standby."))
            return
        notify_systemd("WATCHDOG=1")
        try:
            elector.try_acquire_or_renew()
        except Exception as error:  # noqa: BLE001
            cause = error if isinstance(error, FleetError) else internal_error("The election", error)
            # One failed renewal is not logged, and an outage is logged once, whatever errors it causes.
            if not elector.is_leading and not self.has_failed:
                self._set_state(
                    Condition.failed(Reason.NOT_LEADER, "", f"Nothing is written without {elector.key}. {cause}")
                )
        else:
            standby = Condition.waiting(
                Reason.NOT_LEADER, "", f"{elector.holder or 'Another instance'} holds {elector.key}."
            )
            self._set_state(None if elector.is_leading else standby)

    def _set_state(self, not_leading: Condition | None) -> None:
        self.not_leading = not_leading
        if not_leading is None:
            line = f"leading, as {self._elector.identity}"
        else:
            line = f"{'failed' if not_leading.is_failure else 'standing by'}: {not_leading}"
        self._logger.log_if_changed("lease", line)
