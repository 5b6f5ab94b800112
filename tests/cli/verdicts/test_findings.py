"""Each planted cause is found, and healthy suites are left alone."""

import random

import pytest
from msgspec.structs import replace

from cli.verdicts.findings import Measured, findings_of
from cli.verdicts.plan import ComparisonPlan, PlannedCase
from cli.verdicts.rule import Rule
from protocol.records import Grade, Trial


def measured(rates, *, rounds=6, checks=1, seed=0, change=lambda trial: trial):
    """`rates` gives each case's chance of passing a check, with and without the skill."""
    draw, words = random.Random(seed), tuple(f"check {number}" for number in range(checks))
    cases = tuple(PlannedCase(name=f"c{n}", version="", inputs="", checks=words) for n in range(len(rates)))
    labels = {"repo": "r", "skill": "guide", "skill_version": "", "target": "t", "adapter": "jsonl", "model": None}
    plan = ComparisonPlan(**labels, folder="", cases=cases, rule=Rule(cases=len(cases), trials=1, max_trials=9))
    trials = []
    for case, pair in zip(cases, rates, strict=True):
        for arm, rate in zip(("with", "without"), pair, strict=True):
            for number in range(rounds):
                grades = tuple(Grade(type="judge", passed=draw.random() < rate) for _ in words)
                trial = Trial(
                    suite_run_id="s",
                    run_id=f"{draw.getrandbits(64):016x}",
                    case=case.name,
                    arm=arm,
                    trial=number,
                    graders=grades,
                    outcome="completed",
                    skill_loaded=arm == "with" and draw.random() < 0.95,
                    tokens_in=round(draw.lognormvariate(9, 0.3)),
                )
                trial = change(trial)
                score = sum(grade.passed for grade in trial.graders) / checks
                trials.append(replace(trial, score=score, passed=score == 1))
    return Measured(plan, trials, [], [trial for trial in trials if trial.arm == "with"])


def with_arm(**fields):
    return lambda trial: replace(trial, **fields) if trial.arm == "with" else trial


def failing_check(trial):
    return (
        replace(trial, graders=(*trial.graders[:2], Grade(type="judge", passed=False))) if trial.case == "c1" else trial
    )


FLAT = [(0.7, 0.7)] * 4
FAILED = (Grade(type="judge", passed=False),)


@pytest.mark.parametrize(
    ("kind", "said", "suite"),
    [
        (
            "rarely_loaded",
            "loaded in 4 of 24 trials. Those trials scored",
            measured(FLAT, change=lambda t: replace(t, skill_loaded=t.arm == "with" and t.trial == 0)),
        ),
        (
            "other_skill_loaded",
            "loaded r/audit and not this skill in 24 of 24",
            measured(FLAT, change=with_arm(skill_loaded=False, skills_loaded=("r/audit",))),
        ),
        ("check_never_passes", '"check 2" of c1 never passed', measured(FLAT, checks=3, change=failing_check)),
        ("case_worse", "c4 got worse: 0 of 6 passed with it, and 6 of 6", measured([*FLAT, (0, 1)])),
        ("case_fixed", "c4 is fixed outright", measured([*FLAT, (1, 0)])),
        (
            "errors_differ",
            "12 of 24 with it and 0 of 24 without it",
            measured(FLAT, change=lambda t: with_arm(outcome="timeout")(t) if t.trial % 2 else t),
        ),
        (
            "asked_question",
            "6 of 6 trials of c0 with it",
            measured(FLAT, change=lambda t: with_arm(asked=True, graders=FAILED)(t) if t.case == "c0" else t),
        ),
        (
            "token_cost",
            "The lift of +0.",
            measured([(0.9, 0.3)] * 4, change=lambda t: with_arm(tokens_in=2 * t.tokens_in)(t)),
        ),
        ("checks_tampered", "may_edit", measured(FLAT, change=with_arm(as_left=(1.0, True)))),
    ],
)
def test_a_planted_cause_is_found(kind, said, suite):
    assert said in {finding.kind: finding.message for finding in findings_of(suite)}[kind]


def test_the_checks_are_not_blamed_for_a_skill_that_was_never_loaded():
    unread = measured([(0, 0)] * 2, rounds=12, change=with_arm(skill_loaded=False))
    assert [finding.kind for finding in findings_of(unread)] == ["rarely_loaded"]
    read = measured([(0, 0)] * 2, rounds=12)
    (finding,) = findings_of(read)
    assert finding.message.endswith(f"harness runs {read.counted[0].run_id[:8]}")


@pytest.mark.parametrize(("turns", "advice"), [(2, "--sections"), (4, "more turns (+2.0 a trial)")])
def test_a_shorter_skill_is_advised_only_where_turns_do_not_explain_the_tokens(turns, advice):
    def change(trial):
        return with_arm(tokens_in=2 * trial.tokens_in, turns=turns)(replace(trial, turns=2))

    (finding,) = findings_of(measured(FLAT, change=change))
    assert advice in finding.message


def test_there_are_at_most_three():
    change = with_arm(skill_loaded=False, skills_loaded=("r/audit",), outcome="timeout", tokens_in=10**6)
    kinds = [finding.kind for finding in findings_of(measured([(0, 1)] * 2, change=change))]
    assert kinds == ["other_skill_loaded", "case_worse", "errors_differ"]


def test_a_skill_whose_prompts_were_taken_is_not_blamed_or_told_to_run_alone():
    taken = measured(FLAT, change=with_arm(skill_loaded=False, skills_loaded=("r/audit",)))
    collision = Measured(replace(taken.plan, rivals=("r/audit",)), taken.counted, [], taken.meant_to_load)
    (finding,) = findings_of(collision)
    assert finding.kind == "other_skill_loaded" and "--alone" not in finding.message


def test_at_most_five_of_a_hundred_healthy_suites_get_a_finding():
    def healthy(seed):
        draw = random.Random(-seed)
        effect = draw.choice([0, 0.1, 0.3])
        rates = [(rate + effect, rate) for rate in (draw.uniform(0.2, 0.7) for _ in range(draw.choice([1, 4, 8, 20])))]
        return measured(rates, rounds=draw.choice([2, 4, 10]), checks=draw.choice([1, 1, 3, 5]), seed=seed)

    assert sum(bool(findings_of(healthy(seed))) for seed in range(400)) <= 20


@pytest.mark.parametrize(
    ("kind", "said", "suite"),
    [
        ("leads", '"check 2" of c1 passed 0 of 1', measured([(1, 1)] * 4, rounds=1, checks=3, change=failing_check)),
        ("leads", "harness eval try SKILL --case c", measured(FLAT, rounds=3, checks=5)),
        ("too_easy", "Write harder cases, or retire", measured([(1, 1)] * 4)),
    ],
)
def test_a_result_that_is_no_pass_says_what_to_do_next(kind, said, suite):
    first = findings_of(suite, None, "fail")[0]
    assert first.kind == kind and said in first.message
    assert kind not in [finding.kind for finding in findings_of(suite, None, "pass")]


def test_a_description_that_was_cut_short_is_named():
    (finding,) = findings_of(measured(FLAT, change=with_arm(description_shown=0.4)))
    assert "only the first 40% of the description" in finding.message
