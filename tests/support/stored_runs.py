"""Made-up suite runs, put straight into a store, for reports that would take too long to run."""

import random
import time

import msgspec

from actors.store.database import handle, open_database
from actors.store.runs import SaveRun
from cli.verdicts.plan import ComparisonPlan, Options, PlannedCase, SkillPlan
from cli.verdicts.report import build_report
from cli.verdicts.rule import Rule
from cli.verdicts.several_arms import tally_for
from protocol.messages.history import SaveSuiteRun
from protocol.records import Detail, Event, Grade, Run, SuiteRun, Trial, new_id
from protocol.system import locations

STEPS = [
    ("search", "grep", "grep -rn 'def split' src/"),
    ("read", "read", "src/billing/split.py"),
    ("edit", "edit", "src/billing/split.py: replace `round(total / people, 2)` with `divmod(cents, people)`"),
    ("verify", "bash", "python -m pytest -q tests/test_split.py"),
]
HUNK = "@@ -1,3 +1,3 @@\n def split(total, people):\n-    return round(total / people, 2)\n+    return cents(total)\n"


def planned(skill="guide", cases=("one",), rounds=5, **changes):
    fields = {
        "repo": "repo",
        "skill": skill,
        "skill_version": new_id(),
        "folder": skill,
        "target": "mine",
        "adapter": "jsonl",
        "model": None,
        "cases": tuple(PlannedCase(name=name, version="1", inputs="1") for name in cases),
        "rule": Rule(cases=len(cases), trials=rounds, max_trials=rounds, fixed=True),
    }
    return ComparisonPlan(**fields | changes)


def made_up(measurements, chances, seed=0, cut_short=None):
    """The suite run, its plan, its trials and its report. `chances` holds each skill's chance of a pass, by arm."""
    draw = random.Random(seed)
    suite_run = SuiteRun(suite_run_id=new_id(), title="made up", started_at=time.time())
    plan = SkillPlan(options=Options(), measurements=tuple(measurements), max_cost_usd=20)
    trials = [
        _trial(suite_run, number, each, (case.name, arm, turn), draw.random() < chances[each.skill][arm], draw)
        for number, each in enumerate(measurements)
        for turn in range(1, each.rule.trials + 1)
        for case in each.cases
        for arm in each.arms
    ]
    return suite_run, plan, trials, build_report(suite_run, plan, trials, cut_short or {})


def played(measurements, passes, **options):
    """As `made_up`, with the trials that the gates ask for. `passes` is given the plan, a case, an arm and a round."""
    suite_run, trials = SuiteRun(suite_run_id=new_id(), title="made up", started_at=time.time()), []
    plan = SkillPlan(options=Options(**options), measurements=tuple(measurements), max_cost_usd=20)
    for number, each in enumerate(measurements):
        tally = tally_for(each)
        while slots := tally.next_slots(1):
            for slot in slots:
                trials.append(_trial(suite_run, number, each, slot, passes(each, *slot), random.Random(len(trials))))
                tally.add(trials[-1])
    return suite_run, plan, trials, build_report(suite_run, plan, trials, {})


def store(state, suite_run, plan, trials, report):
    """Each trial gets 24 tool calls, a diff of 80 lines and a final message of 1,000 characters."""
    state.mkdir(mode=0o700, exist_ok=True)
    events = tuple(
        Event(at=2.5 * n, action=action, tool=tool, summary=summary, is_error=n == 3)
        for n, (action, tool, summary) in enumerate(STEPS * 6)
    )
    final = "The bill is now split in whole cents, and the remainder goes to the first payers. " * 12
    detail = Detail(events=events, final=final, diff="--- a/split.py\n+++ b/split.py\n" + HUNK * 20)
    db = open_database(state / locations.STORE)
    with db:
        handle(SaveSuiteRun(suite_run, msgspec.json.encode(plan), report), db)
        for trial in trials:
            run = Run(run_id=trial.run_id, name="made up", started_at=trial.started_at, outcome="success")
            handle(SaveRun(run, trial, detail), db)
    db.close()
    return report


def _trial(suite_run, number, measurement, slot, passed, draw):
    (case, arm, turn), tokens = slot, draw.randrange(20_000, 40_000)
    evidence = "3 passed in 0.02s" if passed else "FAILED test_split.py::test_remainder - assert 33.33 == 33.34"
    return Trial(
        **{name: getattr(measurement, name) for name in ("repo", "skill", "skill_version", "target", "adapter")},
        suite_run_id=suite_run.suite_run_id,
        measurement=number,
        case=case,
        case_version="1",
        arm=arm,
        trial=turn,
        run_id=new_id(),
        sandbox="bubblewrap",
        agent_version="1.2.3",
        started_at=suite_run.started_at,
        skill_loaded=arm != "without",
        outcome="completed",
        score=float(passed),
        passed=passed,
        turns=tokens // 3000,
        tokens_in=tokens,
        cost_usd=tokens / 400_000,
        wall_seconds=tokens / 500,
        graders=(Grade(type="command", passed=passed, evidence=evidence),),
    )
