"""What stands between a gate and a verdict. Each doubt holds for a pass and a fail alike, or is only a note."""

import random

import pytest
from msgspec.structs import replace

from cli.verdicts.plan import Options, SkillPlan
from cli.verdicts.report import build_report
from cli.verdicts.tally import GateTally
from protocol.records import Grade, SuiteRun
from tests.cli.verdicts.test_gate import planned, trial_of

PRIVATE = {"refused_hosts": ("10.1.2.3:80",)}


def result_of(plan, agent):
    """`agent(case, arm, number)` gives a score, and perhaps more of the trial's fields."""
    tally, trials = GateTally(plan), []
    while slots := tally.next_slots(1):
        for slot in slots[:2]:
            given = agent(*slot)
            score, fields = given if isinstance(given, tuple) else (given, {})
            usual = {"outcome": "completed", "sandbox": "bubblewrap", "skill_loaded": slot[1] != "without"}
            trials.append(replace(trial_of(slot, score), **usual | fields, run_id=str(len(trials))))
            tally.add(trials[-1])
    whole = SkillPlan(options=Options(), measurements=(plan,), max_cost_usd=20)
    return build_report(SuiteRun(suite_run_id="s", title="", started_at=0), whole, trials, {}).results[0]


@pytest.mark.parametrize("refused", [("without",), ("with",), ("with", "without")])
@pytest.mark.parametrize(("fields", "named"), [(PRIVATE, "10.1.2.3:80"), ({"went_silent": True}, "in silence")])
def test_no_verdict_rests_on_trials_that_the_machine_may_have_failed(refused, fields, named):
    def agent(case, arm, number):
        return (0, fields) if arm in refused else int(arm == "with")

    result = result_of(planned("a"), agent)
    assert (result.verdict, named in result.reason) == ("inconclusive", True)


def test_a_doubt_that_more_trials_cannot_remove_costs_no_more():
    result = result_of(planned("a"), lambda case, arm, number: 1 if arm == "with" else (0, PRIVATE))
    assert (result.doubt, result.runs) == ("refused_hosts", 10)


@pytest.mark.parametrize(("helps", "verdict"), [(True, "pass"), (False, "fail")])
def test_a_stray_refusal_is_only_a_note(helps, verdict):
    def agent(case, arm, number):
        return (0, PRIVATE) if (case, arm, number) == ("a", "without", 1) else int(helps and arm == "with")

    result = result_of(planned("abcd"), agent)
    assert (result.verdict, any("10.1.2.3:80" in note for note in result.notes)) == (verdict, True)


def test_a_refusal_in_a_trial_that_passed_is_no_doubt():
    assert result_of(planned("ab"), lambda *slot: (1, PRIVATE)).verdict == "fail"


def test_a_regression_does_not_rest_on_refusals():
    result = result_of(planned("ab", "regression"), lambda case, arm, number: (0, PRIVATE) if arm == "with" else 1)
    assert result.doubt == "refused_hosts"


@pytest.mark.parametrize("silent", ["with", "without"])
def test_there_is_no_verdict_unless_a_model_answered_in_each_arm(silent):
    unanswered = {"outcome": "refusal", "model_answered": False, "reason": "blocked by policy"}
    result = result_of(planned("a"), lambda case, arm, number: (0, unanswered) if arm == silent else 1)
    assert (result.verdict, result.runs, "blocked by policy" in result.reason) == ("partial", 6, True)


@pytest.mark.parametrize(("own_endpoint", "verdict"), [(True, "inconclusive"), (False, "fail")])
def test_a_server_that_may_drop_the_tools_is_named_before_the_description(own_endpoint, verdict):
    plan = replace(planned("abcd"), adapter="pi", has_own_endpoint=own_endpoint)
    result = result_of(plan, lambda *slot: (0, {"tool_calls": 0, "skill_loaded": False}))
    said = " ".join([result.reason, *(finding.message for finding in result.findings)])
    assert (result.verdict, "called no tool" in said, "description" in said) == (
        verdict,
        own_endpoint,
        not own_endpoint,
    )


@pytest.mark.parametrize(
    ("share", "lift", "verdict"),
    [(0.6, 1, "inconclusive"), (0.6, 0, "inconclusive"), (0.01, 1, "pass"), (0.01, 0, "fail")],
)
def test_checks_that_were_not_applied_count_against_either_verdict(share, lift, verdict):
    plan = planned("abcd")
    plan = replace(plan, cases=tuple(replace(case, left_out=share) for case in plan.cases))
    assert result_of(plan, lambda case, arm, number: lift * (arm == "with")).verdict == verdict


@pytest.mark.parametrize(
    ("misses", "judge_weight", "verdict"), [(4, 1, "inconclusive"), (2, 1, "fail"), (4, 0.01, "fail")]
)
def test_no_difference_does_not_rest_on_a_poor_judge(misses, judge_weight, verdict):
    grades = (
        Grade(type="judge", passed=True, votes=("PASS", "PASS"), weight=judge_weight),
        Grade(type="final_regex", passed=True),
    )
    plan = replace(planned("abcd"), judge="tiny", judge_misses=misses)
    result = result_of(plan, lambda *slot: (1, {"graders": grades}))
    assert (result.verdict, "the judge tiny" in result.reason) == (verdict, verdict != "fail")


def test_a_crash_counts_against_a_fail_too():
    result = result_of(planned("abcd"), lambda case, arm, number: (1, {"crashes": int(arm == "without")}))
    assert (result.verdict, result.doubt) == ("partial", "crashes")


@pytest.mark.parametrize(("loaded", "verdict"), [(True, "pass"), (False, "fail")])
def test_a_trigger_set_alone_gives_the_verdict(loaded, verdict):
    plan = planned("abcd")
    plan = replace(plan, cases=tuple(replace(case, scored=False, should_trigger=True, rounds=3) for case in plan.cases))
    assert result_of(plan, lambda *slot: (int(loaded), {"skill_loaded": loaded})).verdict == verdict


def test_a_saving_whose_proof_the_cap_cannot_pay_for_gives_its_price():
    def agent(case, arm, number):
        cost = 0.25 if arm == "with" else 0.5
        return 1, {
            "cost_usd": cost,
            "tokens_in": round(cost * 1e5 * random.Random(f"{case}{number}").uniform(0.9, 1.1)),
        }

    result = result_of(replace(planned("abcd"), max_cost_usd=12), agent)
    assert result.verdict == "inconclusive"
    assert "cuts tokens by 50%" in result.reason and "a proof would take" in result.reason and "$" in result.reason
    assert result.runs * 0.375 < 12
    assert result_of(replace(planned("abcd"), max_cost_usd=50), agent).verdict == "pass"


def test_a_case_that_always_scores_0_shows_what_its_checks_said():
    said = {"graders": (Grade(type="command", passed=False, evidence="No module named pytest"),)}
    assert any("No module named pytest" in note for note in result_of(planned("a"), lambda *slot: (0, said)).notes)


def test_no_difference_does_not_rest_on_a_check_whose_program_is_missing():
    said = {"graders": (Grade(type="command", passed=False, evidence="sh: dotnet: not found", lacks_program=True),)}
    result = result_of(planned("abcd"), lambda *slot: (0, said))
    assert (result.doubt, "dotnet: not found" in result.reason) == ("missing_program", True)
