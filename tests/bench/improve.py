"""`eval improve` with invented editors, beside the real `gepa` if it can be imported. It needs --outcomes FILE.

A version of a skill is the true rate of each check of each case. A twin has its case's rates.
"""

import importlib.util
import json
import math
import random
from statistics import fmean
from typing import NamedTuple

import trio

from cli.improving.search import Halt, Outcome, Proposal, Search
from tests.bench.figure import Figure

FAMILIES = ("coding-4", "coding-12", "assertions")
SEARCHES = 3000
LEAST_GAIN = {50: 0.070, 100: 0.120}
TWIN = "twin of "


def inert(rates, aimed, chance):
    return dict(rates)


def good(rates, aimed, chance):
    edited = dict(rates)
    if chance.random() < 0.35:
        edited[aimed] = [max(rate, 0.95) for rate in rates[aimed]]
    if chance.random() < 0.15:
        other = chance.choice([case for case in rates if case != aimed])
        edited[other] = [min(rate, 0.1) for rate in rates[other]]
    return edited


def mixed(rates, aimed, chance):
    def moved(rate, by):
        rate = min(0.999, max(0.001, rate))
        return 1 / (1 + (1 - rate) / rate * math.exp(-by))

    shared = chance.gauss(-0.2, 0.6)
    moves = {case: shared + chance.gauss(0, 0.6) for case in rates}
    return {case: [moved(rate, moves[case]) for rate in rates[case]] for case in rates}


class InventedWorkshop:
    """Every trial, edit and twin is one run."""

    def __init__(self, rates, editor, runs, chance):
        self.versions, self.editor, self.left, self.chance = {"0": rates}, editor, runs, chance

    def trial(self, version, case):
        self.left -= 1
        checks = tuple(float(self.chance.random() < rate) for rate in self.versions[version][case.removeprefix(TWIN)])
        return Outcome(fmean(checks), checks)

    def propose(self, version, case):
        name = str(len(self.versions))
        self.versions[name] = self.editor(self.versions[version], case, self.chance)
        return name

    def gain(self, version):
        return fmean(map(fmean, self.versions[version].values())) - fmean(map(fmean, self.versions["0"].values()))

    def runs_left(self, asks=0):
        return self.left

    def _afford(self, runs):
        if runs > self.left:
            raise Halt("the cap was reached")

    async def run(self, version, trials, purpose):
        self._afford(sum(trials.values()))
        return {case: [self.trial(version, case) for _ in range(count)] for case, count in trials.items()}

    async def edit(self, version, case, earlier):
        self._afford(1)
        self.left -= 1
        return Proposal(self.propose(version, case), "")

    async def twin(self, case):
        self._afford(1)
        self.left -= 1
        return TWIN + case

    def neighbours(self, version):
        return ()


async def by_harness(workshop):
    """The version that it claims to be better, if any."""
    search = Search(workshop, "0", list(workshop.versions["0"]))
    try:
        return search.best if (await search.run()).verdict == "better" else None
    except Halt:
        return None


async def by_gepa(workshop):
    """With its defaults, and the suite as both its training and its validation set. Its proposals are free."""
    import gepa

    class Adapter:
        propose_new_texts = None

        def evaluate(self, batch, candidate, capture_traces=False):
            scores = [workshop.trial(candidate["skill"], case).score for case in batch]
            return gepa.EvaluationBatch(scores, scores, list(zip(scores, batch, strict=True)))

        def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
            return {"skill": [{"worst": min(eval_batch.trajectories, key=lambda each: each[0])[1]}]}

    class Silence:
        def log(self, message):
            pass

    result = gepa.optimize(
        {"skill": "0"},
        list(workshop.versions["0"]),
        adapter=Adapter(),
        custom_candidate_proposer=lambda candidate, seen, _: {
            "skill": workshop.propose(candidate["skill"], seen["skill"][0]["worst"])
        },
        max_metric_calls=workshop.left,
        seed=workshop.chance.randrange(2**31),
        logger=Silence(),
    )
    return result.best_candidate["skill"] if result.best_idx else None


class Outlook(NamedTuple):
    false_claims: float
    gain: float
    runs: float

    @property
    def gain_for_100_runs(self):
        return 100 * self.gain / self.runs


def rates_of(suite, chance):
    def checks(mean):
        if suite["checks"] == 1 or mean in (0, 1):
            return [mean] * suite["checks"]
        return [chance.betavariate(0.5 * mean, 0.5 * (1 - mean)) for _ in range(suite["checks"])]

    return {f"case {number}": checks(mean) for number, mean in enumerate(suite["with"])}


async def outlook(families, optimiser, editor, runs, searches=SEARCHES, seed=0):
    """Each family has an equal share of the searches."""
    chance, gains, spent = random.Random(seed), [], 0
    for number in range(searches):
        rates = rates_of(chance.choice(families[number % len(families)]), chance)
        workshop = InventedWorkshop(rates, editor, runs, chance)
        if claimed := await optimiser(workshop):
            gains.append(workshop.gain(claimed))
        spent += runs - workshop.left
    return Outlook(sum(gain <= 1e-9 for gain in gains) / searches, sum(gains) / searches, spent / searches)


def families_in(path):
    suites = [json.loads(line) for line in path.read_text().splitlines() if line.strip()]
    return [[suite for suite in suites if suite["family"] == family] for family in FAMILIES]


def run(options):
    if not options.outcomes:
        yield Figure("eval improve", "not run: give --outcomes FILE")
        return
    families, has_gepa = families_in(options.outcomes), importlib.util.find_spec("gepa") is not None
    for runs, least in LEAST_GAIN.items():
        for editor in (inert, mixed, good):
            ours = trio.run(outlook, families, by_harness, editor, runs, SEARCHES, 2027)
            theirs = trio.run(outlook, families, by_gepa, editor, runs, SEARCHES, 2027) if has_gepa else None
            what, beside = f"{runs} runs, {editor.__name__} editor", f"gepa {theirs.false_claims:.1%}" if theirs else ""
            yield Figure(
                f"{what}: false claims", f"{ours.false_claims:.1%}", "<= 3%", ours.false_claims <= 0.03, beside
            )
        beside = f"gepa {theirs.gain:.3f} in {theirs.runs:.0f} runs" if theirs else ""
        yield Figure(
            f"{what}: gain", f"{ours.gain:.3f} in {ours.runs:.0f} runs", f">= {least}", ours.gain >= least, beside
        )
        if theirs:
            ratio = ours.gain_for_100_runs / theirs.gain_for_100_runs
            beside = f"{ours.gain_for_100_runs:.3f} against {theirs.gain_for_100_runs:.3f}; the goal is 2"
            yield Figure(f"{what}: gain for 100 runs, over gepa's", f"{ratio:.2f}", ">= 1.6", ratio >= 1.6, beside)
