from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.config import Config
from protocol.config.harnesses import seconds_of
from protocol.config.models import BudgetConfig
from protocol.errors import InputError
from protocol.files.decoding import decode


@pytest.mark.parametrize(("typed", "seconds"), [("90", 90), ("1.5h", 5400), (" 1H 30m ", 5400), ("2 m", 120)])
def test_a_timeout_as_it_is_typed(typed, seconds):
    assert seconds_of(typed) == seconds


@pytest.mark.parametrize(
    ("config", "message"),
    [
        *(({"harness": {"a": {"harness": "codex", "timeout": bad}}}, "a duration") for bad in ("0s", "5ms", "-1h", "")),
        ({"harness": {"a": {"prompt": "x"}}}, "`harness` is missing"),
        ({"harness": {"a": {"harness": "codx"}}}, "did you mean `codex`"),
        ({"harness": {"a": {"harness": "codex", "prompt": "x", "prompt_file": "y"}}}, "not both"),
        ({"budget": {"day_starts": "24:00"}}, "a time such as"),
        ({"budget": {"day_starts": "TZ=Mars/Olympus 06:00"}}, "no time zone"),
    ],
)
def test_mistakes_are_named(config, message):
    with pytest.raises(InputError, match=message):
        decode(Config, config, "harness.toml")


def test_before_its_hour_the_budgets_day_is_still_yesterday():
    start = BudgetConfig(day_starts="TZ=Europe/Oslo 6:00").start_of_day(_at("2026-03-29T05:59+02:00"))
    assert start == _at("2026-03-28T06:00+01:00")


@given(st.integers(-2 * 86400, 2 * 86400), st.sampled_from(["2026-03-29T01:00Z", "2026-10-25T01:00Z"]))
def test_a_day_that_starts_in_a_clock_change_holds_every_moment(offset, change):
    now, budget = _at(change) + offset, BudgetConfig(day_starts="TZ=Europe/Oslo 02:30")
    start = budget.start_of_day(now)
    assert now - 25 * 3600 < start <= now
    assert budget.start_of_day(start) == start


def _at(moment):
    return datetime.fromisoformat(moment).timestamp()
