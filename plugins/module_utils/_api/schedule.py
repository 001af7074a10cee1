"""This module reads maintenance windows and freezes, and works out when they let a node start."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator

from .scalars import Text, matching

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAY = f"({'|'.join(f'[{day[0].upper()}{day[0]}]{day[1:]}' for day in _DAYS)})"
_DAY_RANGE = f"{_DAY}(-{_DAY})?"
_TIME = "([01]?[0-9]|2[0-3]):[0-5][0-9]"
_ZONE = "[A-Za-z][-+/_A-Za-z0-9]*"
_DATE = "[2-8][0-9]{3}-[0-9]{2}-[0-9]{2}"
_WINDOW_EXAMPLE = 'a window such as "Sat 02:00-06:00 Europe/Berlin" or "Mon-Fri 22:00-05:00 UTC"'
_FREEZE_EXAMPLE = 'a freeze such as "2027-03-01/2027-03-14" or "2027-12-24 Europe/Berlin"'
_ONE_DAY, _ONE_MINUTE = timedelta(days=1), timedelta(minutes=1)
# A weekly window can be skipped once, in the hour that is lost to daylight saving time.
_DAYS_TO_SEARCH = 16


@dataclass(frozen=True)
class Window:
    """A window is open while the wall clock of its zone is in its hours. It belongs to the day on which it opens."""

    weekdays: frozenset[int]
    # Both count from the midnight before it opens, so the end of a window that crosses midnight is over a day.
    start: timedelta
    end: timedelta
    zone: tzinfo

    @classmethod
    def parse(cls, text: str) -> Window:
        """Read text that matches the pattern of WindowText. Raise ValueError if it still is no window."""
        *days, hours, zone = text.split()
        start, end = map(_since_midnight, hours.split("-"))
        if start == end:
            raise ValueError(f"{text!r} is empty. A whole day is 00:00-24:00")
        weekdays = _weekdays(days[0] if days else "mon-sun")
        return cls(weekdays, start, end if start < end else end + _ONE_DAY, _zone(zone, _WINDOW_EXAMPLE))

    def is_open(self, moment: datetime) -> bool:
        clock = moment.astimezone(self.zone).replace(tzinfo=None)
        return any(
            midnight + self.start <= clock < midnight + self.end
            for midnight in self._opening_days(clock.date() - _ONE_DAY, 2)
        )

    def next_opening(self, moment: datetime) -> datetime:
        """Return the first time from `moment` on at which the window is open."""
        if self.is_open(moment):
            return moment
        yesterday = moment.astimezone(self.zone).date() - _ONE_DAY
        return next(
            candidate
            for midnight in self._opening_days(yesterday, _DAYS_TO_SEARCH)
            for edge in (self.start, self.end)
            for candidate in _instants_of(midnight + edge, self.zone)
            if candidate > moment and self.is_open(candidate)
        )

    def _opening_days(self, first: date, count: int) -> Iterator[datetime]:
        days = (first + index * _ONE_DAY for index in range(count))
        return (datetime.combine(day, time()) for day in days if day.weekday() in self.weekdays)


@dataclass(frozen=True)
class Freeze:
    text: str
    start: datetime
    end: datetime

    @classmethod
    def parse(cls, text: str, default_zone: tzinfo = UTC) -> Freeze:
        """Read text that matches the pattern of FreezeText. Both dates are included."""
        dates, *zone_name = text.split()
        zone = _zone(zone_name[0], _FREEZE_EXAMPLE) if zone_name else default_zone
        try:
            days = [datetime.fromisoformat(day).replace(tzinfo=zone) for day in dates.split("/")]
        except ValueError:
            raise ValueError(f"{text!r} has a date that does not exist. Give {_FREEZE_EXAMPLE}") from None
        if days[-1] < days[0]:
            raise ValueError(f"{text!r} ends before it begins. Give {_FREEZE_EXAMPLE}")
        return cls(text, days[0].astimezone(UTC), (days[-1] + _ONE_DAY).astimezone(UTC))


class Schedule:
    """A node may start in any window, or at any time if there is none, but never in a freeze."""

    def __init__(self, windows: Sequence[str], freezes: Sequence[str]) -> None:
        self._windows = list(map(Window.parse, windows))
        # People mean the dates of the place where their windows are.
        self.zone = self._windows[0].zone if self._windows else UTC
        self._freezes = [Freeze.parse(text, self.zone) for text in freezes]

    def freeze_at(self, moment: datetime) -> Freeze | None:
        return next((freeze for freeze in self._freezes if freeze.start <= moment < freeze.end), None)

    def next_start(self, moment: datetime) -> datetime:
        """Return the first time from `moment` on at which a node may start."""
        while True:
            moment = min((window.next_opening(moment) for window in self._windows), default=moment)
            freeze = self.freeze_at(moment)
            if freeze is None:
                return moment
            moment = freeze.end


def _instants_of(clock: datetime, zone: tzinfo) -> Iterator[datetime]:
    """Yield when the wall clock shows this time. If a clock change skips or repeats it, yield each minute around it."""
    first, last = sorted(clock.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    return (first + index * _ONE_MINUTE for index in range((last - first) // _ONE_MINUTE + 1))


def _since_midnight(text: str) -> timedelta:
    hours, minutes = map(int, text.split(":"))
    return timedelta(hours=hours, minutes=minutes)


def _weekdays(text: str) -> frozenset[int]:
    """Read days such as Mon,Wed or Fri-Mon."""
    weekdays: set[int] = set()
    for day_range in text.lower().split(","):
        days = list(map(_DAYS.index, day_range.split("-")))
        length = (days[-1] - days[0]) % len(_DAYS) + 1
        weekdays.update((days[0] + offset) % len(_DAYS) for offset in range(length))
    return frozenset(weekdays)


def _zone(name: str, example: str) -> tzinfo:
    # The name of a region, such as Europe, is a directory in the database.
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(name)
    raise ValueError(f"{name!r} is not an IANA time zone. Give {example}")


def _validate_window(text: str) -> str:
    Window.parse(text)
    return text


def _validate_freeze(text: str) -> str:
    Freeze.parse(text)
    return text


WindowText = Annotated[
    Text,
    matching(rf"({_DAY_RANGE}(,{_DAY_RANGE})* +)?{_TIME}-({_TIME}|24:00) +{_ZONE}", _WINDOW_EXAMPLE, 128),
    AfterValidator(_validate_window),
]
FreezeText = Annotated[
    Text, matching(rf"{_DATE}(/{_DATE})?( +{_ZONE})?", _FREEZE_EXAMPLE, 128), AfterValidator(_validate_freeze)
]
TimeSpan = Annotated[Text, matching("0|([0-9]{1,6}[dhms])+", "a duration such as 30m, 1h30m or 2d", 32)]
