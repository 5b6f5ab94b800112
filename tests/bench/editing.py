"""The editing loop: how often `eval try` shows a move that is not there or misses one, and what a day of edits costs.

--outcomes FILE has the suites to simulate. --skill DIR replays the day on that skill's own suite, which is only read.
"""

import contextlib
import io
import itertools
import json
import os
import random
import shutil
import statistics
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

import trio

from cli.budget import Budget
from cli.editing.rounds import changes, choose
from cli.editing.working_copy import one_skill, try_working_copy
from cli.measuring.evaluation import skill_eval
from cli.measuring.session import Session
from cli.verdicts.plan import Options
from protocol.config import load_config
from protocol.records import Grade, Trial
from tests.bench.figure import Figure
from tests.support.fake_client import FakeClient, evaluated
from tests.support.judging import judging
from tests.support.model_server import ModelServer
from tests.support.world import World, write_files

NEVER, ALWAYS, RUN_USD, EDITS = 0.05, 0.95, 0.44, 3


def check_rates(mean, checks, chance):
    """Most checks nearly always pass or nearly never do."""
    if checks == 1 or mean in (0, 1):
        return [mean] * checks
    return [chance.betavariate(mean / 2, (1 - mean) / 2) for _ in range(checks)]


class Author:
    """Tries one version after another of a skill whose checks have known rates."""

    def __init__(self, suite, chance):
        self.rates = {str(n): check_rates(mean, suite["checks"], chance) for n, mean in enumerate(suite["with"])}
        self.chance, self.stored, self.versions = chance, [], itertools.count()

    def moves(self, case=None):
        version, counts = (
            str(next(self.versions)),
            choose([case] if case else list(self.rates), self.stored, None, are_named=bool(case)),
        )
        now = [self._trial(name, version) for name, count in counts.items() for _ in range(count)]
        found = changes({name: list(map(str, range(len(self.rates[name])))) for name in counts}, self.stored, now)
        self.stored += now
        return [(move.case, int(move.check), move.direction) for change in found if (move := change.move)]

    def _trial(self, case, version):
        grades = tuple(Grade(type="judge", passed=self.chance.random() < rate) for rate in self.rates[case])
        return Trial(suite_run_id="", case=case, skill_version=version, graders=grades, score=0.0)


def idle_edits(suite, chance):
    """For each of three rounds after the first look, whether it shows a move."""
    author = Author(suite, chance)
    author.moves()
    return [bool(author.moves()) for _ in range(EDITS)]


def idle_edit_of_a_named_case(suite, chance):
    author = Author(suite, chance)
    author.moves()
    return [bool(author.moves(next(iter(choose(list(author.rates), author.stored, None, are_named=False)))))]


def real_edit(suite, chance):
    """After the first look and up to two other rounds."""
    author = Author(suite, chance)
    case = chance.choice(list(author.rates))
    author.rates[case][0] = NEVER
    for _ in range(1 + chance.randrange(EDITS)):
        author.moves()
    author.rates[case][0] = ALWAYS
    return [(case, 0, "rose") in author.moves(case)]


def simulation(suites, authors=1000):
    families = defaultdict(list)
    for suite in suites:
        families[suite["family"]].append(suite)
    for what, play, least, most in (
        ("An idle edit shows a move", idle_edits, 0, 0.1),
        ("An idle edit shows a move, with --case", idle_edit_of_a_named_case, 0, 0.1),
        (f"A check from {NEVER} to {ALWAYS} is shown, with --case", real_edit, 0.8, 1),
    ):
        chance, shares = random.Random(0), {}
        for name, family in families.items():
            shares[name] = statistics.fmean(x for n in range(authors) for x in play(family[n % len(family)], chance))
        share, each = statistics.fmean(shares.values()), ", ".join(f"{name} {x:.1%}" for name, x in shares.items())
        yield Figure(
            what, f"{share:.1%}", f">= {least:.0%}" if least else f"<= {most:.0%}", least <= share <= most, each
        )


def invented_skill(world):
    evals = [
        {"id": n, "prompt": f"Do task {n}.", "assertions": [f"Follows rule {n}.{k}" for k in range(5)]}
        for n in range(7)
    ]
    return world.skill(files={"evals/evals.json": json.dumps({"evals": evals})})


async def replay(world, folder, chance):
    """A first look, three edits that each fix a check, and a verdict. Gives the cost, the rises seen and the verdict.

    The agent lists the checks that it meets, and the judge reads that list. At first the skill mends one check in five.
    """
    config, options = load_config(world.config_file), Options(paths=(str(folder),), alone=True)
    cases = {case.name: [g.asks() for g in case.graders] for case in one_skill(config, options).subjects[0].cases}
    without = {name: check_rates(0.55, len(checks), chance) for name, checks in cases.items()}
    rates = {name: [max(rate, ALWAYS * (chance.random() < 0.2)) for rate in without[name]] for name in cases}
    aimed = chance.sample(list(cases), EDITS)
    for name in aimed:
        rates[name][0] = without[name][0] = NEVER

    def agent(request):
        case, own = request.trial.case, without if request.treatment.withheld else rates
        met = [check for check, rate in zip(cases[case], own[case], strict=True) if chance.random() < rate]
        return "Met: " + " ".join(map(mark, met))

    client, budget, seen = FakeClient(agent), Budget(100), 0
    client.cost_usd, client.seconds = RUN_USD, 0

    async def try_it(*names):
        chosen = Options(paths=options.paths, alone=True, case=names)
        return await try_working_copy(Session(client, budget), config, chosen, one_skill(config, chosen))

    await try_it()
    for name in aimed:
        rates[name][0] = ALWAYS
        write_files(folder, {"SKILL.md": f"{(folder / 'SKILL.md').read_text()}\nOne more rule.\n"})
        moved = (await try_it(name)).moved
        seen += (name, cases[name][0], "rose") in [(move.case, move.check, move.direction) for move in moved]
    report = await evaluated(skill_eval(config, options), client)
    return budget.spent_usd + report.known_cost_usd, seen, report.verdict


def mark(check):
    """Stands for a check, by its first letters and digits."""
    return "[" + "".join(filter(str.isalnum, check))[:40] + "]"


def replays(skill, count):
    server = ModelServer(judging(lambda check, work: mark(check) in work))
    with tempfile.TemporaryDirectory() as root, contextlib.closing(server):
        world = World(Path(root))
        world.agent()
        world.judge(server)
        world.configure(budget={"prices": {"judge-model": {"input_per_mtok": 0, "output_per_mtok": 0}}})
        folder = shutil.copytree(skill, world.repo / "skills" / skill.name) if skill else invented_skill(world)
        with mock.patch.dict(os.environ, world.env, clear=True), contextlib.redirect_stderr(io.StringIO()):
            return [trio.run(replay, world, folder, random.Random(seed)) for seed in range(count)]


def run(options, days=10):
    if options.outcomes:
        yield from simulation(map(json.loads, options.outcomes.read_text().splitlines()))
    costs, seen, verdicts = zip(*replays(options.skill, days), strict=True)
    usual, within = statistics.median(costs), sum(cost <= 35 for cost in costs)
    beside = f"${min(costs):.2f} to ${max(costs):.2f}; {within} of {days} within $35; {dict(Counter(verdicts))}"
    yield Figure("A first look, three edits and a verdict, median", f"${usual:.2f}", "<= $35", usual <= 35, beside)
    share, every = sum(seen) / (EDITS * days), f"all three on {seen.count(EDITS)} of {days} days"
    yield Figure("Edits whose check is seen to rise", f"{share:.0%}", ">= 80%", share >= 0.8, every)
