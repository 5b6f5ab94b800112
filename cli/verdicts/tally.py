"""A tally holds a comparison's trials, and says which it wants next."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Protocol

from msgspec.structs import replace

from cli.verdicts.collision import by_trigger_trials
from cli.verdicts.doubts import TRIALS_TO_EXPECT_AN_ANSWER, as_scored
from cli.verdicts.gates import GATES, promotion, regression
from cli.verdicts.gates.samples import Conclusion, Look, Pairs, Round, Sample
from cli.verdicts.gates.simulation import likely_trials
from cli.verdicts.plan import BASE_WITHOUT, WITHOUT, ComparisonPlan, Slot
from cli.verdicts.verdict import Decision, Samples, decide, early_decision
from protocol.records import Trial, known_spend
from protocol.reports import Effect

_ONLY_TRIGGERS = Conclusion("undecided", "its cases only test when it is loaded; add one that checks the work")
_ALL_BROKEN = Decision("partial", "every case is broken: its own solution fails its checks here")


class Tally(Protocol):
    """What the engine needs of one."""

    latest: dict[Slot, Trial]  # Each slot's scored trial, or else its last attempt.

    @property
    def rounds(self) -> int: ...

    @property
    def is_finished(self) -> bool: ...

    def next_slots(self, workers: int) -> list[Slot]: ...

    def add(self, trial: Trial) -> None: ...

    def close(self, slot: Slot) -> None:
        """No further attempt will be made at it."""


class FixedTally:
    """Wants each of its slots filled once, whatever comes of it."""

    rounds = 0

    def __init__(self, slots: Iterable[Slot], trials: Iterable[Trial]) -> None:
        self.latest = {trial.slot: trial for trial in trials}
        self._open = dict.fromkeys(slot for slot in slots if slot not in self.latest or self.latest[slot].score is None)

    @property
    def is_finished(self) -> bool:
        return not self._open

    def next_slots(self, workers: int) -> list[Slot]:
        return list(self._open)

    def add(self, trial: Trial) -> None:
        self.latest[trial.slot] = trial

    def close(self, slot: Slot) -> None:
        del self._open[slot]


class GateTally:
    """Folds the trials into the gate one complete round at a time, until that decides. The gate picks each round."""

    def __init__(self, plan: ComparisonPlan, trials: Iterable[Trial] = ()) -> None:
        trials = list(trials)
        self.plan = plan
        self.rounds = 0  # Complete, and seen by the gate.
        self.decision: Decision | None = None
        self.latest: dict[Slot, Trial] = {}
        self.unpriced = False
        # Looking before all of these are in could stop at a lucky part of the day's trials.
        self._pooled = Counter(case for case, _ in {(trial.case, trial.trial) for trial in trials if trial.pooled})
        self.pooled_rounds = max(self._pooled.values(), default=0)
        self._places = [place for place, case in enumerate(plan.cases) if case.counts]
        self._names = [plan.cases[place].name for place in self._places]
        # A day of runs of one case says nothing of the others, so the test has come only as far as they all have.
        fewest = min((self._pooled[name] for name in self._names), default=0)
        self._pooled_by_all = min(self.pooled_rounds, max(fewest, plan.rule.trials))
        self.rule = replace(plan.rule, max_trials=max(plan.rule.max_trials, self._pooled_by_all))
        self._counts = [0] * len(self._places)  # Of each scored case, the trials an arm that the gate has seen.
        self._coming: Round = range(len(self._places))
        self._round = plan.slots(1)  # The slots of the coming round.
        self._likely: dict[int, list[int]] = {}  # By how far ahead it looked from this round.
        self._samples: defaultdict[tuple[str, str], Sample] = defaultdict(Sample)
        self._conclusion: Conclusion | None = None  # The gate's, which stands while a doubt asks for more rounds.
        self._last_round_for_doubts = 0
        self._spent_usd = 0.0
        self._folded: list[Trial] = []
        if not self._names and any(case.broken for case in plan.cases):
            self.decision = _ALL_BROKEN
        for trial in trials:
            self.add(trial)

    @property
    def is_finished(self) -> bool:
        return self.decision is not None

    @property
    def effects(self) -> list[Effect]:
        return [self.decision.effect] if self.decision else []

    def next_slots(self, workers: int) -> list[Slot]:
        """The coming round, and later trials that are sure to be needed. With spare workers, the likely ones too."""
        if self.decision:
            return []
        until = [max(self.plan.least_rounds, self._pooled[name]) for name in self._names]
        if workers > 1 and not self.rule.fixed and self.rounds >= max(1, self.pooled_rounds):
            until = list(map(max, until, self._likely_trials(workers)))
        later = sorted((n, case) for case, last in enumerate(until) for n in range(self._counts[case] + 1, last + 1))
        slots = dict.fromkeys((*self._round, *(slot for number, case in later for slot in self._pair(case, number))))
        return [slot for slot in slots if not self.is_scored(slot)]

    def close(self, slot: Slot) -> None:
        """Only a score fills a slot here."""

    def projected_cost(self) -> tuple[float, float] | None:
        """At the least and the most rounds, going by the first."""
        first = {(trial.case, trial.arm): trial for trial in self._folded if trial.trial == 1}
        if any(trial.cost_usd is None for trial in first.values()):
            return None
        low, high = (
            sum(
                (first[slot[:2]].cost_usd or 0) + first[slot[:2]].known_judge_cost_usd
                for slot in self.plan.slots_until(n)
            )
            for n in (self.plan.least_rounds, self.rule.max_trials)
        )
        return low, high

    def is_scored(self, slot: Slot) -> bool:
        return slot in self.latest and self.latest[slot].score is not None

    def add(self, trial: Trial) -> None:
        if not self.is_scored(trial.slot):
            self.latest[trial.slot] = trial
        while not self.decision and all(map(self.is_scored, reversed(self._round))):
            self._fold([self.latest[slot] for slot in self._round])

    def counted(self) -> list[Trial]:
        """The trials behind the verdict, or all scored ones while there is none."""
        return list(self._folded) if self.decision else [t for t in self.latest.values() if t.score is not None]

    def _pair(self, case: int, number: int) -> list[Slot]:
        most = max(self.plan.cases[self._places[case]].rounds or number, self._pooled[self._names[case]])
        return self.plan.pair(self._places[case], number) if number <= most else []

    def _likely_trials(self, workers: int) -> list[int]:
        horizon = 1 + min(self.rounds, math.ceil(workers / max(1, len(self._round))))
        if horizon not in self._likely:
            gate, pairs = self._gate(self._samples)
            self._likely[horizon] = likely_trials(gate, pairs, self._rounds_run, self.rule, self._coming, horizon)
        return self._likely[horizon]

    @property
    def _rounds_run(self) -> int:
        return self.rounds - self.pooled_rounds + self._pooled_by_all

    def _fold(self, trials: list[Trial]) -> None:
        self.rounds += 1
        self._folded += trials
        self._spent_usd += known_spend(trials)
        self._likely.clear()
        for case in self._coming:
            self._counts[case] += 1
        if self.rounds == 1 and self.plan.needs_cost:
            finished = [trial for trial in trials if trial.outcome == "completed"] or trials
            self.unpriced = any(trial.cost_usd is None and trial.cost_source != "estimated" for trial in finished)
            if self.unpriced:
                self.rule = replace(self.rule, max_trials=max(self.rule.unpriced_trials, self._pooled_by_all))
        for trial in trials:
            self._samples[trial.case, trial.arm].add(as_scored(trial))
        step = self._step()
        if not isinstance(step, Decision):
            self._coming = step
            self._round = [slot for case in step for slot in self._pair(case, self._counts[case] + 1)]
        else:
            self.decision = step

    def _step(self) -> Decision | Round:
        is_early = 0 <= self.rounds - max(1, self.pooled_rounds) < TRIALS_TO_EXPECT_AN_ANSWER
        if is_early and (hopeless := early_decision(self.plan, self._folded)):
            return hopeless
        step = self._look(self._samples)
        if isinstance(step, Conclusion):
            self._last_round_for_doubts = self._last_round_for_doubts or 2 * self.rounds + 2
            self._conclusion = step
        elif self._conclusion is None:
            return step
        may_go_on = self.rounds < self._last_round_for_doubts and self._rounds_run < self.rule.most_rounds
        return decide(self.plan, self._folded, self._conclusion, self._look, may_go_on=may_go_on)

    def _look(self, samples: Samples) -> Conclusion | Round:
        if not self._names:
            return by_trigger_trials(self.plan, self._folded) if self.plan.rivals else _ONLY_TRIGGERS
        if self.rounds < self.pooled_rounds:
            wanted = (max(self._pooled[name], self.rule.trials) for name in self._names)
            return [case for case, count in enumerate(wanted) if self._counts[case] < count]
        gate, pairs = self._gate(samples)
        return gate(pairs, self._rounds_run, self.rule)

    def _gate(self, samples: Samples) -> tuple[Look, Pairs]:
        def pairs(tested: str, other: str) -> Pairs:
            return [(samples[name, tested], samples[name, other]) for name in self._names]

        look = GATES[self.plan.gate].look
        if look is promotion.look:
            look = functools.partial(promotion.look, affordable_rounds=self._affordable_rounds())
        elif look is regression.look:
            baselines = pairs(WITHOUT, BASE_WITHOUT) if BASE_WITHOUT in self.plan.arms else ()
            look = functools.partial(regression.look, baselines=baselines, names=self._names)
        return look, pairs(self.plan.tested, self.plan.control)

    def _affordable_rounds(self) -> float:
        usd = sum(sample.spend["cost"].amounts.mean for sample in self._samples.values())
        left = (self.plan.max_cost_usd or math.inf) - self._spent_usd
        return self._rounds_run + left / usd if usd else math.inf
