from pathlib import Path

import pytest
from msgspec.structs import replace

from cli.cases.review import review
from cli.formats.case import Case
from cli.grading.graders import parse_grader
from protocol.records import Grade, Trial


def case(**grader):
    graders = (parse_grader(grader, "case.toml", "grader"),)
    return Case(name="one", version="2", source=Path(), prompt="Fix it with Decimal, in 20 lines.", graders=graders)


def trials(arm, scores, version="2"):
    blank = Trial(suite_run_id="", case="one", case_version=version, arm=arm)
    grades = [(Grade(type="regex", passed=bool(score)),) for score in scores]
    return [replace(blank, run_id=f"{arm}{n}", score=score, graders=grades[n]) for n, score in enumerate(scores)]


@pytest.mark.parametrize(
    ("grader", "is_given_away"),
    [
        ({"type": "contains", "expected": "Decimal"}, True),
        ({"type": "contains", "expected": "decimal"}, False),
        ({"type": "contains", "expected": ["Decimal", "quantize"]}, False),
        ({"type": "contains", "expected": "Decimal", "negate": True}, False),
        ({"type": "final_regex", "pattern": r"(?i)\bdecimal\b|fraction"}, True),
        ({"type": "final_regex", "pattern": r".{10,}"}, False),
        ({"type": "final_regex", "pattern": r"\d+ lines"}, False),
        ({"type": "final_regex", "pattern": "Decimal", "scored": False}, False),
    ],
)
def test_only_words_that_a_check_spells_out_are_given_away(grader, is_given_away):
    assert [note.kind for note in review(case(**grader), [])] == ["given_away"] * is_given_away


@pytest.mark.parametrize(
    ("stored", "kinds"),
    [
        (trials("with", [1, 1, 1]) + trials("without", [1, 1, 1]), ["tells_nothing"]),
        (trials("with", [0, 0, 0]) + trials("without", [0, 0, 0]), ["tells_nothing", "never_passed"]),
        (trials("with", [0, 1, 0]) + trials("without", [0, 0, 0]), []),
        (trials("with", [0, 0, 0]) + trials("without", [0, 0, 0]) + trials("try", [1]), ["tells_nothing"]),
        (trials("with", [0, 0, 0], "1") + trials("without", [0, 0, 0], "1"), []),
        ((trials("with", [0]) + trials("without", [0])) * 3, []),
        (trials("without", [0] * 9), []),
    ],
    ids=["easy", "hard", "telling", "passed in a try", "another version", "reused", "one arm"],
)
def test_stored_trials_show_what_tells_nothing(stored, kinds):
    assert [note.kind for note in review(case(type="regex", pattern="right"), stored)] == kinds
