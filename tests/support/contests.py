"""Made-up trials of several candidates, put through the tally that `eval compare` uses."""

import random

from msgspec.structs import replace

from cli.verdicts.plan import ComparisonPlan, Contender, Options, PlannedCase, SkillPlan
from cli.verdicts.report import build_report
from cli.verdicts.rule import rule_for
from cli.verdicts.several_arms import ContestTally
from protocol.config.evals import EvalConfig
from protocol.records import SuiteRun, Trial


def play(rates, effects, seed):
    """`rates` are the control's, for each case. Gives each candidate's comparison, and the number of agent runs."""
    chance = random.Random(seed)
    arms = {"control": 0.0} | {f"draft-{number}": effect for number, effect in enumerate(effects)}
    rule = rule_for(EvalConfig(), len(rates), None, None, fixed=False)
    plan = ComparisonPlan(
        gate="comparison",
        **dict.fromkeys(("repo", "skill", "skill_version", "folder", "target", "adapter", "model"), "x"),
        arms=tuple(arms),
        contenders=tuple(Contender(label=arm, arm=arm, repo="x", skill="x", version=arm) for arm in arms),
        cases=tuple(PlannedCase(name=str(number), version="", inputs="") for number in range(len(rates))),
        rule=replace(rule, comparisons=len(effects)),
    )
    tally, trials = ContestTally(plan), []
    while not tally.is_finished:
        for case, arm, number in tally.next_slots(1):
            passed = chance.random() < rates[int(case)] + arms[arm]
            where = {"case": case, "arm": arm, "trial": number, "run_id": str(len(trials))}
            trials.append(Trial(suite_run_id="s", outcome="completed", score=float(passed), passed=passed, **where))
            tally.add(trials[-1])
    whole = SkillPlan(options=Options(labels=tuple(arms)), measurements=(plan,), max_cost_usd=1)
    report = build_report(SuiteRun(suite_run_id="s", title="", started_at=0), whole, trials, {})
    return report.comparisons, len(trials)
