"""This module reads Events of type Warning, and tells one that keeps repeating from one that is over."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from datetime import datetime, timedelta

from .._common.credentials import mask_credentials
from .._common.data import dig
from .._k8s.objects import Manifest

_MAX_MESSAGE_LENGTH = 1000
# A kubelet tries to create a sandbox, or runs a probe, about this often in `_REPEAT_TIME`.
_MANY_REPEATS, _FEW_REPEATS = 10, 3
_REPEAT_TIME = timedelta(minutes=2)
# After a first burst, a kubelet's recorder sends one Event about an object every five minutes.
_RECORDER_SILENCE = timedelta(minutes=6)


@dataclass(frozen=True)
class WarningEvent:
    reason: str
    message: str
    count: int
    first_seen: datetime | None
    last_seen: datetime

    @classmethod
    def of(cls, event: Manifest) -> WarningEvent:
        """An Event that was written through events.k8s.io has a series in place of the count and the timestamps."""
        first = event.get("firstTimestamp") or event.get("eventTime")
        last = dig(event, "series", "lastObservedTime") or event.get("lastTimestamp") or first
        # A cut inside a word could leave a part of a secret, which no mask would find.
        text = mask_credentials(event.get("message", ""))
        message = textwrap.shorten(text, _MAX_MESSAGE_LENGTH, break_long_words=False, break_on_hyphens=False)
        return cls(
            event.get("reason", ""),
            message,
            dig(event, "series", "count") or event.get("count") or 1,
            datetime.fromisoformat(first) if first else None,
            datetime.fromisoformat(last) if last else event.created_at,
        )

    def is_recent(self, now: datetime) -> bool:
        return now - self.last_seen <= _RECORDER_SILENCE

    def keeps_repeating(self, now: datetime, after: datetime | None = None) -> bool:
        """Return whether it has come again and again, and still does. What happened before `after` does not count."""
        if self.count < _FEW_REPEATS or not self.is_recent(now):
            return False
        start = self.first_seen or self.last_seen
        if after and start <= after:
            return self.last_seen - after >= _REPEAT_TIME
        return self.count >= _MANY_REPEATS or self.last_seen - start >= _REPEAT_TIME

    def __str__(self) -> str:
        return f'{self.reason}: "{self.message}".'
