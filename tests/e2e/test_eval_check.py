"""`harness eval check`."""

import shutil
from pathlib import Path

FIXED = {"type": "command", "run": ["sh", "check.sh"]}
FILES = {"scaffold/calc.txt": "broken", "checks/check.sh": "grep fixed calc.txt"}


def test_cases_that_cannot_tell_good_work_from_none_are_flagged(world):
    world.case(FIXED, name="sound", files=FILES | {"solution/calc.txt": "fixed"})
    world.case(FIXED, name="unsolvable", files=FILES | {"solution/calc.txt": "still broken"})
    world.case({"type": "file_exists", "path": "calc.txt"}, {"type": "max_turns", "n": 3}, name="vacuous", files=FILES)
    world.case(FIXED, name="unready", files=FILES, setup=["false"])
    world.case({"type": "max_turns", "n": 3}, {"type": "judge", "rubric": "Good."}, name="judged")
    problems = {case["case"]: " ".join(case["problems"]) for case in world.json("eval", "check", code=1)["cases"]}
    assert problems["sound"] == problems["judged"] == ""
    assert "fails on solution/" in problems["unsolvable"]
    assert "untouched scaffold" in problems["vacuous"]
    assert "setup exited with 1" in problems["unready"]
    assert world.json("runs")["runs"] == []


def test_a_case_that_does_not_load_is_bad_input(world):
    world.case({"type": "final_regexp", "pattern": "x"})
    assert "did you mean `final_regex`" in world.run("eval", "check", code=2).stderr


def test_the_shipped_example_is_sound(world):
    shutil.copytree(Path(__file__).parents[2] / "examples" / "money-rounding", world.repo / "money-rounding")
    assert "its solution passes" in world.run("eval", "check", code=0).stdout
