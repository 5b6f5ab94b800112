"""`harness eval check`."""

import shutil
from pathlib import Path

import pytest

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


def test_a_script_that_cannot_start_is_named_before_anything_is_spent(world):
    world.agent()
    script = world.case({"type": "command", "run": ["./check.sh"]}, files={"checks/check.sh": "#!/bin/sh\r\nfalse"})
    assert "not executable" in world.run("eval", "run", code=2).stderr
    (script / "checks/check.sh").chmod(0o755)
    assert "CRLF" in world.run("eval", "check", code=1).stdout


def test_only_a_solution_that_was_tried_is_said_to_pass(world):
    gone = {"type": "file_exists", "path": "old/a.txt", "absent": True}
    world.case(gone, name="deletes", files={"scaffold/old/a.txt": "a"}, solution_deletes=["./old/"])
    world.case(name="answer", files={"solution/a.txt": "a"})
    checked = world.json("eval", "check", code=0)["cases"]
    assert {case["case"]: case["has_solution"] for case in checked} == {"answer": False, "deletes": True}


@pytest.mark.parametrize("place", ["evals/case.toml", "evals/hard/two/case.toml"])
def test_a_misplaced_case_is_never_left_out_in_silence(world, place):
    world.skill(files={place: (world.case() / "case.toml").read_text()})
    assert place in world.run("eval", "check", code=2).stderr


def test_a_case_cannot_hand_the_skill_to_both_arms(world):
    world.case(fixtures=["../../SKILL.md"])
    assert "the skill itself" in world.run("eval", "check", code=2).stderr


def test_a_folder_of_links_to_skills_is_a_tree_of_skills(world):
    skill = world.case().parents[1]
    for name in ("guide", "alias"):
        (world.home / name).symlink_to(skill)
    assert [case["skill"] for case in world.json("eval", "check", world.home, code=0)["cases"]] == ["guide"]


def test_the_review_reads_stored_trials_and_flags_nothing(world):
    world.agent()
    world.case({"type": "final_regex", "pattern": "widget"})
    world.evaluate(trials=3)
    (case,) = world.json("eval", "check", code=0)["cases"]
    assert [note["kind"] for note in case["notes"]] == ["tells_nothing", "given_away", "never_passed"]
    assert "has passed in none of 6 stored trials" in world.run("eval", "check", code=0).stdout
