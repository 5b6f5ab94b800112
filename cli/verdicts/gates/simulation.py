"""Made-up trials, put through the same gates as real ones."""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cli.verdicts.gates import GATES
from cli.verdicts.gates.samples import USUAL_LOG_VARIANCE, Conclusion, Look, Observation, Pairs, Round, Sample
from cli.verdicts.plan import GateName
from cli.verdicts.rule import Rule
from protocol.reports import Verdict

Draw = Callable[[random.Random], Observation]
Draws = Sequence[tuple[Draw, Draw]]  # For each case, of the arm under test and the arm that it is compared with.

FUTURES, FUTURES_THAT_MAY_END_SOONER = 10, 1

_LOG_SD = math.sqrt(USUAL_LOG_VARIANCE)


class Outlook(NamedTuple):
    verdicts: Counter[Verdict]
    runs: list[int]  # Of each suite, ascending.

    def share(self, verdict: Verdict) -> float:
        return self.verdicts[verdict] / len(self.runs)

    @property
    def mean_runs(self) -> float:
        return sum(self.runs) / len(self.runs)


def coin(rate: float, token_ratio: float = 1.0, checks: int = 1) -> Draw:
    """Trials whose score is the share of their checks that pass, with log-normal token counts."""

    def draw(chance: random.Random) -> Observation:
        marks = tuple(float(chance.random() < rate) for _ in range(checks))
        tokens = token_ratio * math.exp(chance.gauss(0, _LOG_SD))
        return Observation(sum(marks) / checks, all(marks), tokens=tokens, checks=marks)

    return draw


def coins(without: Sequence[float], with_it: Sequence[float], token_ratio: float = 1.0, checks: int = 1) -> Draws:
    return [(coin(new, token_ratio, checks), coin(old, 1.0, checks)) for old, new in zip(without, with_it, strict=True)]


def simulate(cases: Draws, rule: Rule, suites: int, seed: int = 0, gate: GateName = "promotion") -> Outlook:
    chance, verdicts, runs = random.Random(seed), Counter[Verdict](), []
    for _ in range(suites):
        pairs, rounds = [(Sample(), Sample()) for _ in cases], 0
        step: Conclusion | Round = GATES[gate].first_round(len(cases), rule)
        while not isinstance(step, Conclusion):
            _play(step, pairs, cases, chance)
            rounds += 1
            step = GATES[gate].look(pairs, rounds, rule)
        verdicts[GATES[gate].verdict(step.effect)] += 1
        runs.append(sum(arm.scores.n for pair in pairs for arm in pair))
    return Outlook(verdicts, sorted(runs))


def likely_trials(gate: Look, pairs: Pairs, rounds: int, rule: Rule, coming: Round, horizon: int) -> list[int]:
    """For each case, the trials that it very likely has within `horizon` more rounds, if they go like those so far."""
    chance, futures = random.Random(rounds), []
    cases = [(_like(tested), _like(other)) for tested, other in pairs]
    for _ in range(FUTURES):
        future = [(Sample.of(tested.observations), Sample.of(other.observations)) for tested, other in pairs]
        step: Conclusion | Round = coming
        for number in range(rounds + 1, rounds + horizon + 1):
            if isinstance(step, Conclusion):
                break
            _play(step, future, cases, chance)
            step = gate(future, number, rule)
        futures.append([tested.scores.n for tested, _ in future])
    return [sorted(counts)[FUTURES_THAT_MAY_END_SOONER] for counts in zip(*futures, strict=True)]


def _like(sample: Sample) -> Draw:
    return lambda chance: chance.choice(sample.observations)


def _play(round_: Round, pairs: Pairs, cases: Draws, chance: random.Random) -> None:
    for place, side in round_:
        pairs[place][side].add(cases[place][side](chance))
