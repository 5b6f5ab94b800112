import pytest
from msgspec.structs import replace

from cli.editing.rounds import changes, choose
from protocol.records import Grade, Trial
from tests.bench.editing import simulation


def trials(case, *results, version="old", judge="a", **fields):
    """Each result has a digit for each check."""
    return [
        Trial(
            suite_run_id="s",
            run_id=f"{version}{number}",
            case=case,
            skill_version=version,
            score=result.count("1") / len(result),
            graders=tuple(Grade(type="judge", passed=each == "1", spec_hash=judge, evidence="why") for each in result),
            **fields,
        )
        for number, result in enumerate(results)
    ]


def test_the_first_look_has_two_trials_of_each_case():
    assert choose(list("abcde"), [], None, are_named=False) == dict.fromkeys("abcde", 2)
    assert choose(list("abcde"), [], 5, are_named=False) == {"a": 3, "b": 2}


def test_the_cases_that_fail_most_in_their_newest_version_come_first():
    stored = [*trials("a", "000", "000"), *trials("b", "110", "110"), *trials("c", "100", "100")]
    assert choose(list("abc"), stored, None, are_named=False) == {"a": 4, "c": 4}
    stored += trials("a", "111", version="new")
    assert list(choose(list("abcd"), stored, 14, are_named=False).items()) == [("c", 4), ("b", 4), ("d", 2), ("a", 4)]


def test_named_cases_share_the_runs():
    stored = [*trials("a", "0"), *trials("b", "1"), *trials("c", "1")]
    assert choose(["a"], stored, None, are_named=True) == {"a": 7}
    assert choose(list("abc"), stored, None, are_named=True) == {"a": 3, "b": 3, "c": 2}


@pytest.mark.parametrize(
    ("before", "now", "direction", "why_not"),
    [
        (trials("a", *"00"), "111", "rose", None),
        (trials("a", *"11"), "00000001", "fell", None),
        (trials("a", *"00"), "11", None, None),
        (trials("a", *"01"), "11111111", None, None),
        (trials("a", "0"), "11111111", None, "only one earlier trial"),
        (trials("a", *"0000", judge="b"), "1111", None, "another judge"),
        (trials("a", *"0000", version="new"), "1111", None, "no edit since"),
        (trials("a", *"00") + trials("a", *"11", version="new"), "1111", "rose", None),
    ],
)
def test_what_counts_as_a_move(before, now, direction, why_not):
    (change,) = changes({"a": ["asks"]}, before, trials("a", *now, version="new"))
    assert (change.move and change.move.direction, change.why_not_compared) == (direction, why_not)
    assert change.before.trials and change.reason == ("why" if "0" in now else None)


def test_trials_that_another_model_served_are_no_before():
    now = trials("a", *"1111", version="new", served_model="two")
    assert changes({"a": ["asks"]}, trials("a", *"00", served_model="one"), now)[0].before is None


def test_an_edit_that_makes_the_agent_hang_shows_as_a_fall():
    now = [replace(trial, graders=(), reason="out of time") for trial in trials("a", *"0000", version="new")]
    (change,) = changes({"a": ["asks"]}, trials("a", *"11"), now)
    assert (change.move.direction, change.reason) == ("fell", "out of time")


def test_idle_edits_seldom_show_a_move_and_real_ones_mostly_do():
    suite = {"family": "judged", "checks": 5, "with": [0.5, 0.7, 0.8, 0.9]}
    assert [figure.met for figure in simulation([suite], authors=200)] == [True] * 3
