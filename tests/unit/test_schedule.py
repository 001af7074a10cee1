"""These tests check windows and freezes, also on the days when the clocks change."""

from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from pydantic import ValidationError

from plugins.module_utils._api.schedule import Schedule, Window

from .upgrade_runs import policy


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


# In 2027, Berlin's clocks skip 02:00-03:00 on 28 March, and repeat it on 31 October. 1 March is a Monday.
@pytest.mark.parametrize(
    ("windows", "freezes", "now", "start"),
    [
        ([], [], "2027-03-01 12:00", "2027-03-01 12:00"),
        (["Sat 02:00-06:00 Europe/Berlin"], [], "2027-03-01 12:00", "2027-03-06 01:00"),
        (["Sat 02:00-06:00 Europe/Berlin"], [], "2027-03-27 05:00", "2027-04-03 00:00"),
        (["Mon-Fri 22:00-05:00 UTC"], [], "2027-03-06 04:59", "2027-03-06 04:59"),
        (["Mon-Fri 22:00-05:00 UTC"], [], "2027-03-06 05:00", "2027-03-08 22:00"),
        (["Mon-Fri 22:00-05:00 UTC"], [], "2027-03-01 01:00", "2027-03-01 22:00"),
        (["Fri-Mon 00:00-24:00 UTC"], [], "2027-03-01 23:59", "2027-03-01 23:59"),
        (["tue,Thu 9:00-10:00 UTC", "Wed 08:00-09:00 UTC"], [], "2027-03-02 10:00", "2027-03-03 08:00"),
        (["Sun 02:30-06:00 Europe/Berlin"], [], "2027-03-27 12:00", "2027-03-28 01:00"),
        (["Sun 02:00-03:00 Europe/Berlin"], [], "2027-03-21 12:00", "2027-04-04 00:00"),
        (["Sat 22:00-05:00 Europe/Berlin"], [], "2027-10-31 03:59", "2027-10-31 03:59"),
        (["Sun 01:00-02:30 Europe/Berlin"], [], "2027-10-31 00:45", "2027-10-31 01:00"),
        ([], ["2027-03-01/2027-03-14"], "2027-03-14 23:59", "2027-03-15 00:00"),
        ([], ["2027-03-02", "2027-03-01 Asia/Tokyo"], "2027-02-28 15:00", "2027-03-01 15:00"),
        (["Sat 00:00-06:00 Europe/Berlin"], ["2027-03-01/2027-03-13"], "2027-03-05 23:30", "2027-03-19 23:00"),
    ],
)
def test_next_start(windows, freezes, now, start):
    checked = policy(windows=windows, freezes=freezes)
    assert Schedule(checked.windows, checked.freezes).next_start(utc(now)) == utc(start)


@pytest.mark.parametrize(
    ("zone", "day"),
    [("Europe/Berlin", "2027-03-27"), ("Europe/Berlin", "2027-10-30"), ("Australia/Lord_Howe", "2027-04-03")],
)
def test_next_opening_is_the_first_open_quarter_of_an_hour(zone, day):
    random, quarter = Random(0), timedelta(minutes=15)
    times = [f"{hour:02}:{minute:02}" for hour in (23, 0, 1, 2, 3) for minute in (0, 15, 30, 45)]
    for _ in range(60):
        window = Window.parse(f"{'-'.join(random.sample(times, 2))} {zone}")
        now = expected = utc(day) + random.randrange(120) * quarter
        while not window.is_open(expected):
            expected += quarter
        assert window.next_opening(now) == expected


@pytest.mark.parametrize(
    ("field", "value", "example"),
    [
        *(
            ("windows", [text], "Sat 02:00-06:00 Europe/Berlin")
            for text in ("weekends", "Sat 02:00-06:00", "Sat 2-6 UTC", "Sat 02:00-25:00 UTC", "Sat 02:00-06:00 Europe")
        ),
        ("windows", ["Sat 02:00-06:00 Europe/Atlantis"], "Europe/Berlin"),
        ("windows", ["Sat 02:00-02:00 UTC"], "00:00-24:00"),
        *(("freezes", [text], "2027-03-01/2027-03-14") for text in ("March", "2027-02-30", "2027-03-14/2027-03-01")),
        ("soak", 30, "30m"),
        ("waves", [5, 5], "50%"),
        ("waves", ["0%"], "50%"),
    ],
)
def test_what_cannot_be_read_is_refused_with_an_example(field, value, example):
    with pytest.raises(ValidationError) as refusal:
        policy(**{field: value})
    assert example in refusal.value.errors()[0]["msg"]
