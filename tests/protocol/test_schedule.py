import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.config import load_config
from protocol.config.schedule import Schedule
from protocol.errors import InputError

BERLIN = ZoneInfo("Europe/Berlin")
SPRING, AUTUMN = (datetime(2027, *day, tzinfo=BERLIN).timestamp() for day in ((3, 27), (10, 30)))


def windows_seen(schedule, start):
    return sorted({schedule.latest(start + step * 600) for step in range(3 * 144)} - {schedule.latest(start)})


@pytest.mark.parametrize(
    ("start", "expected"),
    [(SPRING, ["27 02:30", "28 03:30", "29 02:30"]), (AUTUMN, ["30 02:30", "31 02:30", "01 02:30"])],
)
@pytest.mark.parametrize("prefix", ["CRON_TZ=Europe/Berlin ", ""])
def test_a_fixed_hour_comes_once_on_the_nights_that_the_clocks_change(monkeypatch, start, expected, prefix):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC" if prefix else "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        windows = windows_seen(Schedule(f"{prefix}30 2 * * *"), start)
    time.tzset()
    assert [datetime.fromtimestamp(window, BERLIN).strftime("%d %H:%M") for window in windows] == expected


@given(
    st.sampled_from(["30 2 * * *", "*/20 * * * *", "10,50 1-3 * * *", "@daily", "@weekly", "0 0 29 2 *", "@every 7h"]),
    st.sampled_from([SPRING, AUTUMN]),
    st.integers(86400, 86400 + 5 * 3600),
)
def test_no_window_lies_between_the_latest_and_the_following(expression, start, offset):
    schedule, now = Schedule(f"TZ=Europe/Berlin {expression}"), start + offset
    latest, following = schedule.latest(now), schedule.following(now)
    assert latest <= now < following
    assert (schedule.following(latest), schedule.latest(following - 1)) == (following, latest)


@pytest.mark.parametrize(
    ("typed", "plain"), [(" 0  3\t* * MON ", "0 3 * * 1"), ("@Daily", "0 0 * * *"), ("@every 1h 30m", "@every 5400s")]
)
def test_other_spellings(typed, plain):
    assert Schedule(typed).following(SPRING) == Schedule(plain).following(SPRING)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("nightly", "five fields"),
        ("0 0 3 * * *", "five fields"),
        ("@every 0s", "five fields"),
        ("0 25 * * *", "bad hour"),
        ("0 0 31 2 *", "day"),
        ("TZ=Mars/Base @daily", "not a time zone"),
        ("TZ=../../etc @daily", "not a time zone"),
    ],
)
def test_a_bad_schedule_fails_the_load(world, expression, cause):
    world.configure(eval={"schedule": expression})
    with pytest.raises(InputError, match=rf"harness.toml: `eval`: `schedule`: .*{cause}"):
        load_config(world.config_file)
