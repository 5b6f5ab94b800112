"""How often the audit retires a skill, through the product's tally and report."""

import random
import statistics
import tempfile
import time
from pathlib import Path

import msgspec

from cli.skills.advice import MOST_EVALS, is_ruled_out, is_worth_more_trials
from cli.skills.lifts import lifts_of
from cli.verdicts.gates.simulation import coins
from cli.verdicts.plan import WITH, WITHOUT, ComparisonPlan, Options, PlannedCase, SkillPlan
from cli.verdicts.report import build_report
from cli.verdicts.tally import GateTally
from protocol.messages.efficacy import RunSummary
from protocol.messages.reports import StoredLift
from protocol.records import SuiteRun, Trial
from tests.bench.figure import Figure
from tests.bench.gate import RATES, default_rule
from tests.support.world import World

# Each case's score without the skill, its checks, and the cost cap at $0.44 a run.
SUITES = {
    "four cases from 0.2 to 0.5": (RATES, 1, None),
    "one case at 0.4": ([0.4], 1, None),
    "four cases at 0.85": ([0.85] * 4, 1, None),
    "four cases at 0": ([0.0] * 4, 1, None),
    "eight cases at 0.6, five checks": ([0.6] * 8, 5, None),
    "40 cases at 0.8, sampled under the cap": ([0.8] * 40, 5, 20),
}


def evaluated(cases, chance, version, day, cap_usd):
    plan = ComparisonPlan(
        **dict.fromkeys(("repo", "skill", "skill_version", "folder", "target", "adapter", "model"), "x"),
        cases=tuple(PlannedCase(name=str(place), version=version, inputs="") for place in range(len(cases))),
        rule=default_rule(len(cases)),
        max_cost_usd=cap_usd,
    )
    tally, trials = GateTally(plan), []
    while slots := tally.next_slots(1):
        for case, arm, number in slots:
            seen = cases[int(case)][arm == WITHOUT](chance)
            figures = {"score": seen.score, "passed": seen.passed, "cost_usd": 0.44, "skill_loaded": arm == WITH}
            trials.append(Trial(suite_run_id="", case=case, arm=arm, trial=number, outcome="completed", **figures))
            tally.add(trials[-1])
    whole = SkillPlan(options=Options(), measurements=(plan,), max_cost_usd=20)
    (result,) = build_report(SuiteRun(suite_run_id="", title="", started_at=day), whole, trials, {}).results
    return StoredLift("", None, day, day, result)


def retired(cases, seed, cap_usd=None, nights=None):
    """Whether any audit on the way said `retire`, and the runs. With `nights`, it is always measured again."""
    chance, stored = random.Random(seed), []
    for night in range(nights or MOST_EVALS):
        stored.insert(0, evaluated(cases, chance, str(seed), night, cap_usd))
        lifts = lifts_of(stored)
        if (is_retired := any(map(is_ruled_out, lifts))) or not (nights or any(map(is_worth_more_trials, lifts))):
            break
    return is_retired, sum(each.result.runs for each in stored)


def share_retired(cases, suites, cap_usd=None, nights=None):
    ends = [retired(cases, seed, cap_usd, nights) for seed in range(suites)]
    return statistics.mean(end[0] for end in ends), statistics.mean(end[1] for end in ends)


def run(options, suites=1000):
    worth = {name: (coins(rates, [r + 0.15 for r in rates], checks=n), cap) for name, (rates, n, cap) in SUITES.items()}
    worth["a lift that lies in 6 of 40 cases, sampled"] = coins([0] * 6 + [1] * 34, [1] * 40), 20
    for name, (cases, cap) in worth.items():
        for what, nights, count in (("--measure", None, suites), ("12 nights", 12, suites // 4)):
            share, _ = share_retired(cases, count, cap, nights)
            yield Figure(f"retired at a lift of 0.15, {what}: {name}", f"{share:.1%}", "at most 3%", share <= 0.03)
    for rate, checks in ((1.0, 1), (0.9, 5), (0.5, 1)):
        share, runs = share_retired(coins([rate] * 4, [rate] * 4, checks=checks), suites // 5)
        yield Figure(
            f"a useless skill is retired: four cases at {rate}, {checks} checks", f"{share:.0%} in {runs:.0f} runs"
        )
    if options.skills:
        yield from on_a_library(options.skills)


def on_a_library(library, runs=5000):
    """With imported runs on two models, which load half of the skills."""
    chance, slugs = random.Random(0), sorted(file.parent.name for file in library.rglob("SKILL.md"))
    with tempfile.TemporaryDirectory() as folder:
        world, pool = World(Path(folder)), Path(folder, "pool.jsonl")
        summaries = []
        for n in range(runs):
            loaded, is_new = tuple(chance.sample(slugs[::2], 2)), n < runs / 2
            rate = (0.25 if is_new else 0.95) if slugs[0] in loaded else 0.6
            facts = {"harness": "claude", "trigger": "manual", "model": "new" if is_new else "old", "loaded": loaded}
            summaries.append(
                RunSummary(run_id=str(n), started_at=time.time() - 60 * n, success=chance.random() < rate, **facts)
            )
        pool.write_bytes(msgspec.json.Encoder().encode_lines(summaries))
        world.run("skills", "efficacy", "--import", pool, code=0)
        seconds = []
        for _ in range(5):
            started = time.perf_counter()
            audit = world.json("skills", "audit", library, code=0)["skills"]
            seconds.append(time.perf_counter() - started)
        world.close()
    took, fell = statistics.median(seconds), [row["skill"] for row in audit if row["fell"]]
    found = f"{sum(not row['loaded'] for row in audit)} never loaded; fell: {', '.join(fell)}"
    yield Figure(f"an audit of {len(audit)} skills and {runs:,} runs", f"{took:.2f} s", "under 1 s", took < 1, found)
