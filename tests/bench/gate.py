"""The gates' error rates and cost, by seeded simulation. --outcomes FILE adds the table for suites like real ones.

Each line of that file is a suite: its `family`, each case's mean score `without` and `with`, and its `checks`.
"""

import json
import statistics
import time
from collections import defaultdict

from cli.verdicts.gates.simulation import coin, coins, simulate
from cli.verdicts.rule import rule_for
from protocol.config.evals import EvalConfig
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


def misjudged(rate, checks):
    """The checks all pass or fail together, and the judge is wrong about each one time in ten."""
    right, wrong = coin(0.9, checks=checks), coin(0.1, checks=checks)
    return lambda chance: (right if chance.random() < rate else wrong)(chance)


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


def with_best_case_broken(suite):
    best = suite["with"].index(max(suite["with"]))
    broken = [0.02 if place == best else rate for place, rate in enumerate(suite["with"])]
    return max(suite["with"]) >= 0.9 and (suite["with"], broken)


# The gate, the rates of a suite's two arms (or False to leave it out), the least and most passes, and the most runs.
REAL_ROWS = {
    "the skill as published": ("promotion", lambda s: (s["without"], s["with"]), 0.70, 1, 49),
    "those with a lift of 0.15 or more": (
        "promotion",
        lambda s: lift(s) >= 0.15 and (s["without"], s["with"]),
        *(0.95, 1, 52),
    ),
    "a useless skill": ("promotion", lambda s: (s["without"], s["without"]), 0, 0.02, 50),
    "a harmless edit": ("regression", lambda s: (s["with"], s["with"]), 0.97, 1, 40),
    "an edit that breaks the best case": ("regression", with_best_case_broken, 0, 0.03, 56),
    "an edit that loses a lift of 0.25 or more": (
        "regression",
        lambda s: lift(s) >= 0.25 and (s["with"], s["without"]),
        *(0, 0.02, 50),
    ),
}


def real_shaped(suites, draws):
    """Each figure is the mean of the families, and each family gets about `draws` simulated runs of a suite."""
    for what, (gate, arms, least, most, most_runs) in REAL_ROWS.items():
        families = defaultdict(list)
        for suite in filter(arms, suites):
            families[suite["family"]].append(coins(*arms(suite), checks=suite["checks"]))
        shares, runs = [], []
        for family in families.values():
            outlooks = [outlook_of(cases, -(-draws // len(family)), seed, gate) for seed, cases in enumerate(family)]
            shares.append(statistics.mean(outlook.share("pass") for outlook in outlooks))
            runs.append(statistics.mean(outlook.mean_runs for outlook in outlooks))
        share, mean = statistics.mean(shares), statistics.mean(runs)
        yield Figure(
            f"passes: {what}",
            f"{share:.1%} in {mean:.1f} runs",
            f"{_bounds(least, most)} in {most_runs}",
            least <= share <= most and mean <= most_runs,
            "; ".join(f"{name} {s:.0%} in {r:.0f}" for name, s, r in zip(families, shares, runs, strict=True)),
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
    judged = [(misjudged(0.8, 5),) * 2] * 4
    for what, outlook, least, most in (
        ("a harmless edit fails", edits(0, suites), 0, 0.05),
        ("a fall of 0.3 is caught", edits(0.3, suites), 0.85, 1),
        ("a harmless edit fails, misjudged", outlook_of(judged, suites // 5, gate="regression"), 0, 0.05),
        ("a harmless edit fails, of 60 cases at 0.5", edits(0, suites // 10, 60, 0.5), 0, 0.05),
        ("a fall of 0.3 is caught, of 60 cases at 0.5", edits(0.3, suites // 10, 60, 0.5), 0.85, 1),
    ):
        share = 1 - outlook.share("pass")
        yield Figure(what, f"{share:.1%} in {outlook.mean_runs:.0f} runs", _bounds(least, most), least <= share <= most)


def run(options, suites=20_000):
    if options.outcomes:
        yield from real_shaped(read_suites(options.outcomes), suites // 5)
    yield from four_cases(suites)
    yield from error_rates(suites)
    started = time.process_time()
    outlook_of(shifted(RATES, 0.2), 2000)
    seconds = time.process_time() - started
    yield Figure("CPU for simulating 2,000 suites", f"{seconds:.1f} s", "under 10 s", seconds < 10)
