"""The gates' error rates and cost, by seeded simulation. --outcomes FILE adds the table for suites like real ones.

Each line of that file is a suite: its `family`, each case's mean score `without` and `with`, and its `checks`.
"""

import json
import math
import random
import statistics
import time
from collections import defaultdict

from cli.verdicts.gates.samples import Observation
from cli.verdicts.gates.simulation import coins, simulate
from cli.verdicts.plan import BASE, WITH, WITHOUT, ComparisonPlan, PlannedCase
from cli.verdicts.rule import rule_for
from cli.verdicts.tally import GateTally
from protocol.config.evals import EvalConfig
from protocol.records import Grade, Trial
from tests.bench.figure import Figure

RATES = (0.2, 0.3, 0.4, 0.5)
# The true effect, the token ratio, and the least and the most share of passes that is wanted.
ROWS = [
    (-0.2, 1, 0, 0.005),
    (0.0, 1, 0, 0.03),
    (0.1, 1, 0, 1),
    (0.2, 1, 0.60, 1),
    (0.3, 1, 0.90, 1),
    (0.5, 1, 0.99, 1),
    (0.0, 0.6, 0, 1),
    (-0.1, 0.6, 0, 0.05),
    (-0.2, 0.6, 0, 0.05),
]
# The rates without the skill and with it.
CANCELLING = [
    ([0.2, 0.8], [0.8, 0.2]),
    ([0, 1, 0.5, 0.5], [1, 0, 0.5, 0.5]),
    ([0, 1, 1, 1, 1, 1], [1, 0.8, 0.8, 0.8, 0.8, 0.8]),
    ([0, 0.9, 0.9] * 4, [1, 0.4, 0.4] * 4),
    ([0] * 5 + [0.2] * 25, [1] * 5 + [0] * 25),
]


def default_rule(cases):
    return rule_for(EvalConfig(), cases, None, None, fixed=False)


def outlook_of(cases, suites, seed=0, gate="promotion"):
    return simulate(cases, default_rule(len(cases)), suites, seed, gate)


def shifted(rates, effect, token_ratio=1):
    return coins(rates, [rate + effect for rate in rates], token_ratio)


def edits(fall, suites, cases=4, rate=0.8):
    return outlook_of(shifted([rate] * cases, -fall), suites, gate="regression")


def noisy(rate, checks, *, together=False, error=0.0, first_check=None):
    """With `together` the checks all pass or fail at once. `error` is how often a judge is wrong about each."""

    def draw(chance):
        shared = chance.random() < rate
        true = [shared if together else chance.random() < rate for _ in range(checks)]
        true[0] = true[0] if first_check is None else first_check
        marks = tuple(float(each != (chance.random() < error)) for each in true)
        return Observation(sum(marks) / checks, all(marks), checks=marks, judged=(error > 0,) * checks)

    return draw


def misjudged(rate, checks):
    return noisy(rate, checks, together=True, error=0.1)


def useless_skills():
    for cases in (1, 2, 4, 8, 15, 30):
        for rate in (0.1, 0.5, 0.9):
            for checks in (1, 3):
                yield f"{cases} cases at {rate}, {checks} checks", coins([rate] * cases, [rate] * cases, checks=checks)
        yield f"{cases} cases, misjudged", [(misjudged(0.5, 5),) * 2] * cases
    yield "60 cases at 0.5", shifted([0.5] * 60, 0)
    for without, with_it in CANCELLING:
        yield f"{len(without)} cases whose effects cancel", coins(without, with_it)


def lift(suite):
    return round(statistics.mean(suite["with"]) - statistics.mean(suite["without"]), 9)


def arms(suite, noise, control, tested, broken_check=None):
    return [
        tuple(
            noisy(rate, suite["checks"], **noise, first_check=passes if place == broken_check else None)
            for rate, passes in ((now, False), (before, True))
        )
        for place, (before, now) in enumerate(zip(suite[control], tested, strict=True))
    ]


def best(suite):
    return suite["with"].index(max(suite["with"]))


def with_best_case_broken(suite, noise):
    broken = [0.02 if place == best(suite) else rate for place, rate in enumerate(suite["with"])]
    return max(suite["with"]) >= 0.9 and arms(suite, noise, "with", broken)


# The gate, a suite's arms (or False to leave it out), the least and most passes, and the most runs.
REAL_ROWS = {
    "the skill as published": ("promotion", lambda s, n: arms(s, n, "without", s["with"]), 0.70, 1, 49),
    "those with a lift of 0.15 or more": (
        "promotion",
        lambda s, n: lift(s) >= 0.15 and arms(s, n, "without", s["with"]),
        *(0.95, 1, 52),
    ),
    "a useless skill": ("promotion", lambda s, n: arms(s, n, "without", s["without"]), 0, 0.02, 50),
    "a harmless edit": ("regression", lambda s, n: arms(s, n, "with", s["with"]), 0.97, 1, 25),
    "an edit that breaks the best case": ("regression", with_best_case_broken, 0, 0.03, 22),
    "an edit that breaks one check": (
        "regression",
        lambda s, n: s["checks"] > 1 and arms(s, n, "with", s["with"], best(s)),
        *(0, 0.05, math.inf),
    ),
    "an edit that loses a lift of 0.25 or more": (
        "regression",
        lambda s, n: lift(s) >= 0.25 and arms(s, n, "with", s["without"]),
        *(0, 0.02, 32),
    ),
}
NOISE = {", checks together": {"together": True}, ", checks together and misjudged": {"together": True, "error": 0.1}}


def played(cases, gate, seed, cap_usd=None):
    """Through the product's own tally. Gives the verdict, and the runs, at $0.44 each."""
    chance, control = random.Random(seed), BASE if gate == "regression" else WITHOUT
    plan = ComparisonPlan(
        **dict.fromkeys(("repo", "skill", "skill_version", "folder", "target", "adapter", "model"), "x"),
        gate=gate,
        arms=(WITH, control),
        cases=tuple(PlannedCase(name=str(place), version=str(seed), inputs="") for place in range(len(cases))),
        rule=default_rule(len(cases)),
        max_cost_usd=cap_usd,
    )
    tally = GateTally(plan)
    while slots := tally.next_slots(1):
        for case, arm, number in slots:
            seen = cases[int(case)][arm == control](chance)
            marks = zip(seen.checks, seen.judged or [False] * len(seen.checks), strict=True)
            grades = tuple(Grade(type="", passed=bool(mark), votes=() if judged else None) for mark, judged in marks)
            figures = {"score": seen.score, "passed": seen.passed, "cost_usd": 0.44, "graders": grades}
            tally.add(Trial(suite_run_id="", case=case, arm=arm, trial=number, outcome="completed", **figures))
    return tally.decision.verdict, len(tally.latest)


def real_shaped(suites, draws, under=""):
    """Each figure is the mean of the families, and each family gets about `draws` simulated runs of a suite."""
    for what, (gate, arms_of, least, most, most_runs) in REAL_ROWS.items():
        if under and gate == "promotion" and least:  # Noise lowers the power, which is no error.
            continue
        families = defaultdict(list)
        for suite in suites:
            if cases := arms_of(suite, NOISE.get(under, {})):
                families[suite["family"]].append(cases)
        shares, runs = [], []
        for family in families.values():
            ends = [played(family[seed % len(family)], gate, seed) for seed in range(draws + -draws % len(family))]
            shares.append(statistics.mean(verdict == "pass" for verdict, _ in ends))
            runs.append(statistics.mean(count for _, count in ends))
        share, mean, most_runs = statistics.mean(shares), statistics.mean(runs), math.inf if under else most_runs
        yield Figure(
            f"passes: {what}{under}",
            f"{share:.1%} in {mean:.1f} runs",
            _bounds(least, most) + (f" in {most_runs}" if most_runs < math.inf else ""),
            least <= share <= most and mean <= most_runs,
            "; ".join(f"{name} {s:.0%} in {r:.0f}" for name, s, r in zip(families, shares, runs, strict=True)),
        )


def under_the_cap(suites):
    """At $20, and $0.44 a run."""
    ends = [played(shifted([0.9] * 24, 0), "regression", seed, 20) for seed in range(suites)]
    share = statistics.mean(verdict == "pass" and runs <= 45 for verdict, runs in ends)
    yield Figure("a harmless edit of 24 cases at 0.9 passes under the cap", f"{share:.1%}")
    for what, cases, most in (
        ("a lift of 0.35 on five checks", coins([0.6] * 40, [0.95] * 40, checks=5), 1),
        ("a lift of 0.5 on one check", shifted([0.3] * 40, 0.5), 1),
        ("a useless skill", shifted([0.5] * 40, 0), 0.05),
        ("effects that cancel", coins([0.8] * 35 + [1] * 7, [1] * 35 + [0] * 7, checks=5), 0.05),
    ):
        ends = [played(cases, "promotion", seed, 20) for seed in range(suites)]
        share, runs = statistics.mean(end[0] == "pass" for end in ends), statistics.mean(end[1] for end in ends)
        target = _bounds(0, most)
        yield Figure(
            f"a sample of 40 cases passes: {what}",
            f"{share:.1%} in {runs:.0f} runs",
            target,
            share <= most if target else None,
        )


def read_suites(path):
    return [json.loads(line) for line in path.read_text().splitlines() if line.strip()]


def _bounds(least, most):
    return f"at least {least:.0%}" if least else f"at most {most:.1%}" if most < 1 else ""


def four_cases(suites):
    mean_runs = []
    for seed, (effect, tokens, least, most) in enumerate(ROWS):
        outlook = outlook_of(shifted(RATES, effect, tokens), suites, seed)
        share, target = outlook.share("pass"), _bounds(least, most)
        mean_runs.append(outlook.mean_runs)
        what = f"passes at an effect of {effect:+.1f}" + (", 40% fewer tokens" if tokens < 1 else "")
        met = least <= share <= most if target else None
        yield Figure(what, f"{share:.1%} in {outlook.mean_runs:.0f} runs", target, met)
    mean = statistics.mean(mean_runs[:6])
    yield Figure("mean runs over the first six rows", f"{mean:.1f}", "at most 56", mean <= 56)


def error_rates(suites):
    shares = {name: outlook_of(cases, suites // 5).share("pass") for name, cases in useless_skills()}
    worst = max(shares, key=shares.get)
    what = f"a useless skill passes, at worst of {len(shares)} suites"
    yield Figure(what, f"{shares[worst]:.1%}", "at most 5%", shares[worst] <= 0.05, worst)
    judged, fallen = [(misjudged(0.8, 5),) * 2] * 4, [(misjudged(0.5, 5), misjudged(0.8, 5))] * 4
    for what, outlook, least, most in (
        ("a harmless edit fails", edits(0, suites // 5), 0, 0.05),
        ("a fall of 0.3 is caught", edits(0.3, suites // 5), 0.85, 1),
        ("a harmless edit fails, misjudged", outlook_of(judged, suites // 20, gate="regression"), 0, 0.05),
        ("a fall of 0.3 is caught, misjudged", outlook_of(fallen, suites // 20, gate="regression"), 0.85, 1),
        ("a harmless edit fails, of 60 cases at 0.5", edits(0, suites // 50, 60, 0.5), 0, 0.05),
        ("a fall of 0.3 is caught, of 60 cases at 0.5", edits(0.3, suites // 50, 60, 0.5), 0.85, 1),
    ):
        share = 1 - outlook.share("pass")
        yield Figure(what, f"{share:.1%} in {outlook.mean_runs:.0f} runs", _bounds(least, most), least <= share <= most)


def run(options, suites=20_000):
    if options.outcomes:
        yield from real_shaped(read_suites(options.outcomes), suites // 20)
        for under in NOISE:
            yield from real_shaped(read_suites(options.outcomes), suites // 50, under)
    yield from under_the_cap(suites // 50)
    yield from four_cases(suites)
    yield from error_rates(suites)
    started = time.process_time()
    outlook_of(shifted(RATES, 0.2), 2000)
    seconds = time.process_time() - started
    yield Figure("CPU for simulating 2,000 suites", f"{seconds:.1f} s", "under 10 s", seconds < 10)
