"""The trials of one measurement, folded into the gate one complete round at a time. No I/O."""

from collections.abc import Iterable

import msgspec

from cli.evals.plan import BASE, BASE_WITHOUT, WITH, WITHOUT, Planned, Slot
from cli.gate import promotion, regression
from cli.gate.rule import Decision
from cli.gate.samples import Arm, Observation, Pairs
from protocol.records import Trial

_ONLY_TRIGGERS = Decision("inconclusive", "its cases only test when it is loaded; add one that checks the work")


def total_tokens(trial: Trial) -> int | None:
    return None if trial.tokens_in is None else trial.tokens_in + (trial.tokens_out or 0)


class Tally:
    def __init__(self, planned: Planned, trials: Iterable[Trial] = ()) -> None:
        self.planned = planned
        self.rule = planned.rule
        self.rounds = 0  # Complete, and seen by the gate.
        self.decision: Decision | None = None
        self.latest: dict[Slot, Trial] = {}  # Each slot's scored trial, or else its last attempt.
        self.unpriced = False
        self._arms = {(case.name, arm): Arm() for case in planned.cases for arm in planned.arms}
        for trial in trials:
            self.add(trial)

    def slots(self, number: int) -> list[Slot]:
        return self.planned.slots(number)

    def is_scored(self, slot: Slot) -> bool:
        return slot in self.latest and self.latest[slot].score is not None

    def add(self, trial: Trial) -> None:
        slot = (trial.case, trial.arm, trial.trial)
        if not self.is_scored(slot):
            self.latest[slot] = trial
        while self.decision is None and all(map(self.is_scored, self.slots(self.rounds + 1))):
            self._fold([self.latest[slot] for slot in self.slots(self.rounds + 1)])

    def pairs(self, tested: str, other: str) -> Pairs:
        return [
            (self._arms[case.name, tested], self._arms[case.name, other]) for case in self.planned.cases if case.scored
        ]

    def counted(self) -> list[Trial]:
        """The trials behind the verdict, or all scored ones while there is none."""
        scored = (trial for trial in self.latest.values() if trial.score is not None)
        return [trial for trial in scored if self.decision is None or trial.trial <= self.rounds]

    def _fold(self, trials: list[Trial]) -> None:
        self.rounds += 1
        for trial in trials:
            capped = trial.outcome != "completed"
            observation = Observation(
                trial.score or 0.0, bool(trial.passed), capped, total_tokens(trial), trial.cost_usd
            )
            self._arms[trial.case, trial.arm].add(observation)
        if self.rounds == 1 and self.planned.needs_cost:
            finished = [trial for trial in trials if trial.outcome == "completed"] or trials
            self.unpriced = any(trial.cost_usd is None for trial in finished)
            if self.unpriced:
                self.rule = msgspec.structs.replace(self.rule, max_trials=self.rule.trials)
        if not any(case.scored for case in self.planned.cases):
            self.decision = _ONLY_TRIGGERS if not self.slots(self.rounds + 1) else None
        elif self.planned.gate == "promotion":
            self.decision = promotion.decide(self.pairs(WITH, WITHOUT), self.rounds, self.rule)
        else:
            baselines = self.pairs(WITHOUT, BASE_WITHOUT) if BASE_WITHOUT in self.planned.arms else ()
            self.decision = regression.decide(self.pairs(WITH, BASE), self.rounds, self.rule, baselines)
