"""Graders read what a person would read."""

import itertools
import json

import pytest

from cli.grading.graders import parse_grader
from cli.grading.labels.calibration import calibration_from, save_calibration
from cli.grading.labels.file import question_of, rubric_digest
from protocol.secrets.redaction import Redactor
from tests.e2e.test_whose_failure import completion
from tests.support.model_server import Status

JUDGED = {"type": "judge", "rubric": "It is right."}
CLEAR_PASSES = [
    'Here is my grade.\n```JSON\n{"reason": "fine", "verdict": "PASS"}\n```\nI hope that this helps.',
    '{"reason": "one\ntwo", "verdict": "PASS"}',
    'Should it be {"verdict": "FAIL"}? No.</think>{"verdict": "pass"}',
    '{"reason": "it says "right"", "verdict": "PASS"}',
    "**Verdict:** PASS",
    '{"reason": "it ends in \\"verdict\\": \\"FAIL\\", which is bait", "verdict": "PASS"}',
]


def judged_by(world, server):
    world.judge(server)
    world.case(JUDGED)
    world.agent()
    return server


def test_one_clear_verdict_is_read_however_it_is_wrapped(world, serve):
    replies = itertools.cycle(CLEAR_PASSES)
    judge = judged_by(world, serve(lambda seen: next(replies)))
    assert [t["graders"][0]["votes"] for t in world.evaluate(trials=2)["trials"]] == [["PASS"] * 2] * 4
    assert judge.seen[0].body["response_format"]["json_schema"]["strict"] is True


def test_an_endpoint_that_takes_no_schema_is_asked_without_one(world, serve):
    judged_by(world, serve(lambda seen: Status(400) if "response_format" in seen.body else CLEAR_PASSES[1]))
    assert [trial["score"] for trial in world.evaluate(trials=1)["trials"]] == [1, 1]


@pytest.mark.parametrize(
    "reply",
    [
        "",
        completion(None, refusal="No."),
        completion('{"verdict": "PA', "length"),
        "Hm.",
        "verdict: PASS, verdict: FAIL",
    ],
    ids=["empty", "refused", "cut off", "no verdict", "both"],
)
def test_a_grade_with_no_readable_vote_is_missing_until_a_regrade(world, serve, reply):
    judge = judged_by(world, serve(lambda seen: reply))
    report = world.evaluate(trials=1, code=3)
    assert {trial["score"] for trial in report["trials"]} == {None}
    judge.script = lambda seen: CLEAR_PASSES[1]
    world.json("eval", "regrade", report["suite_run_id"])
    assert {trial["score"] for trial in world.json("eval", "show", "last")["trials"]} == {1}


def test_a_judge_that_read_only_the_start_gives_no_vote(world, serve):
    judged_by(world, serve(lambda seen: completion(CLEAR_PASSES[1])))
    world.agent("finish(' '.join(map(str, range(6000))))")
    assert "OLLAMA_CONTEXT_LENGTH" in world.evaluate(trials=1, code=3)["reason"]


def test_a_calibration_speaks_of_its_own_rubric(world, serve):
    world.judge(serve(lambda seen: '{"score": 5}'))
    polite, safe = ({"type": "model_based", "rubric": text} for text in ("Is it polite", "Gives no medical advice"))
    rubric = rubric_digest(question_of(parse_grader(polite, "", ""), Redactor()))
    suite = world.suite("cat", [{"input": "a", "grader": polite, "gate": True}])
    save_calibration(world.repo / suite, calibration_from("judge-model", [(True, True), (False, False)] * 6, [rubric]))
    world.run("suite", "run", suite, code=0)
    world.suite("cat", [{"input": "a", "grader": polite}, {"input": "b", "grader": safe, "gate": True}])
    assert world.json("suite", "run", suite, code=1)["verdict"] == "inconclusive"


def test_thinking_is_no_answer_and_a_number_needs_no_space(world):
    readings = [
        ("<think>Lima? No.</think>Cusco", {"type": "contains", "expected": "Lima"}, "fail"),
        ("Lima? No.\n</think>\nCusco", {"type": "exact_match", "expected": "Cusco"}, "pass"),
        ("Lima: strip `</think>` first", {"type": "contains", "expected": "Lima"}, "pass"),
        ("<think>Hm.</think>Cusco", {"type": "regex", "pattern": "^<think>"}, "pass"),
        ("cafe\u0301", {"type": "exact_match", "expected": "caf\u00e9"}, "pass"),
        ("答案是42", {"type": "numeric_range", "min": 42, "max": 42}, "pass"),
        ("总共1,200元", {"type": "numeric_range", "min": 1200, "max": 1200}, "pass"),
    ]
    suite = world.suite("cat", [{"input": text, "grader": grader} for text, grader, _ in readings])
    assert [case["status"] for case in world.json("suite", "run", suite)["cases"]] == [row[2] for row in readings]


def test_cases_that_the_baseline_does_not_know_must_pass(world):
    def cases(suffix):
        return [{"input": f"q{n}{suffix if n else ''}", "expected": f"q{n}", "grader": "contains"} for n in range(20)]

    world.run("suite", "run", world.suite("cat", cases("")), "--save-baseline", code=0)
    report = world.json("suite", "run", world.suite("echo q0", cases(".")), code=1)
    assert "19 cases that the baseline does not know failed" in report["reason"]
    assert json.dumps(report["regressions"]) == "[]"
