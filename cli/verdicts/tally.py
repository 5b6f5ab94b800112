"""A tally holds a comparison's trials, and says which it wants next."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from cli.text import one_line
from cli.verdicts.collision import by_trigger_trials
from cli.verdicts.doubts import TRIALS_TO_EXPECT_AN_ANSWER, as_scored
from cli.verdicts.gates import GATES, promotion, regression
from cli.verdicts.gates.samples import TESTED, Conclusion, Look, Pairs, Round, Sample, in_both_arms, score_difference
from cli.verdicts.gates.simulation import likely_trials
from cli.verdicts.plan import ComparisonPlan, Slot
from cli.verdicts.rule import LEAST_SAMPLE
from cli.verdicts.verdict import Decision, Samples, decide, early_decision
from protocol.files.trees import digest
from protocol.records import Trial, known_spend
from protocol.reports import Effect

_ONLY_TRIGGERS = Conclusion("undecided", "its cases only test when it is loaded; add one that checks the work")
ROUNDS_FOR_ANY_DOUBT = 4  # Beyond as many again as the conclusion took.
_ALL_BROKEN = Decision("partial", "every case is broken: its own solution fails its checks here")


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
        """No further attempt will be made at it. Under a gate, only a score fills a slot."""
        del self._open[slot]


class GateTally:
    """Folds the trials into the gate one complete round at a time, until that decides. The gate picks each round."""

    def __init__(self, plan: ComparisonPlan, trials: Iterable[Trial] = ()) -> None:
        trials = list(trials)
        self.plan = plan
        self.rounds = 0  # Complete, and seen by the gate.
        self.decision: Decision | None = None
        self.latest: dict[Slot, Trial] = {}  # Each slot's scored trial, or else its last attempt.
        self.unpriced = False
        self._places = [place for place, case in enumerate(plan.cases) if case.counts]
        if plan.may_sample:  # In an order that their versions fix, so that running it again is no new draw.
            self._places.sort(key=lambda place: digest((plan.cases[place].version, plan.cases[place].name)))
        self._names = [plan.cases[place].name for place in self._places]
        self._pooled = Counter((case, arm) for case, arm, _ in {trial.slot for trial in trials if trial.pooled})
        # A day of runs of one case says nothing of the others, so the test has come only as far as they all have.
        self._pooled_rounds = min((self._pooled[name, plan.tested] for name in self._names), default=0)
        self.rule = replace(plan.rule, max_trials=max(plan.rule.max_trials, self._pooled_rounds))
        self._samples: defaultdict[tuple[str, str], Sample] = defaultdict(Sample)
        self._folded: list[Trial] = []
        self._likely: dict[int, list[int]] = {}  # By how far ahead it looked from this round.
        self._conclusion: Conclusion | None = None  # The gate's, which stands while a doubt asks for more rounds.
        self._last_round_for_doubts = 0
        self._spent_usd = self._price_usd = 0.0  # What this run paid for the folded trials, and what they cost.
        self._taken = LEAST_SAMPLE if plan.may_sample else len(self._names)  # The cases that have been drawn.
        self._taken = max(
            [self._taken, *(n + 1 for n, name in enumerate(self._names) if self._pooled[name, plan.tested])]
        )
        self._coming = GATES[plan.gate].first_round(self._taken, self.rule)
        # Looking before all the pooled trials are in could stop at a lucky part of the day's.
        counts = ((case, arm, count) for (case, arm), count in self._pooled.items() if case in self._names)
        pooled = [(case, arm, n + 1) for case, arm, count in counts for n in range(count)]
        self._round = list(dict.fromkeys((*self._slots_of(self._coming), *plan.trigger_slots(), *pooled)))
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

    @property
    def drawn(self) -> list[str]:
        """The scored cases that the gate has been given: all of them, or a sample."""
        return self._names[: self._taken]

    def next_slots(self, workers: int) -> list[Slot]:
        """The coming round, and later trials that are sure to be needed. With spare workers, the likely ones too."""
        if self.decision:
            return []
        until = [self.plan.least_rounds] * self._taken
        if workers > 1 and self.rounds and not (self.rule.fixed or self.plan.is_of_a_change):
            until = list(map(max, until, self._likely_trials(workers)))
        sides = sorted({side for _, side in GATES[self.plan.gate].first_round(1, self.rule)})
        later = sorted(
            (n, case) for case, last in enumerate(until) for n in range(self._count(case, TESTED) + 1, last + 1)
        )
        slots = (slot for number, case in later for slot in self._slots(case, dict.fromkeys(sides, number)))
        return [slot for slot in dict.fromkeys((*self._round, *slots)) if not self.is_scored(slot)]

    def projected_cost(self) -> tuple[float, float] | None:
        """At the least and the most rounds, going by the trials so far."""
        if any(trial.cost_usd is None for trial in self._folded):
            return None
        return self.plan.least_runs * self._usd_a_run, self.plan.runs_until(self.rule.max_trials) * self._usd_a_run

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

    def _count(self, case: int, side: int) -> int:
        return self._samples[self._names[case], (self.plan.tested, self.plan.control)[side]].scores.n

    def _slots_of(self, round_: Round) -> list[Slot]:
        numbers = defaultdict[int, dict[int, int]](dict)
        for case, side in round_:
            numbers[case][side] = self._count(case, side) + 1
        return [slot for case, each in numbers.items() for slot in self._slots(case, each)]

    def _slots(self, case: int, numbers: Mapping[int, int]) -> list[Slot]:
        """The arms take turns to go first, so that neither always meets a warmer cache."""
        planned, arms = self.plan.cases[self._places[case]], (self.plan.tested, self.plan.control)
        slots = [(planned.name, arms[side], n) for side, n in sorted(numbers.items()) if n <= (planned.rounds or n)]
        return slots if (self._places[case] + max(numbers.values())) % 2 else slots[::-1]

    def _likely_trials(self, workers: int) -> list[int]:
        horizon = 1 + min(self.rounds, math.ceil(workers / max(1, len(self._round))))
        if horizon not in self._likely:
            pairs = self._pairs(self._samples)
            self._likely[horizon] = likely_trials(self._gate(), pairs, self.rounds, self.rule, self._coming, horizon)
        return self._likely[horizon]

    def _fold(self, trials: list[Trial]) -> None:
        is_first = not self._folded
        self._folded += trials
        self._likely.clear()
        self._spent_usd += known_spend(trials)
        self._price_usd += sum(
            (trial.cost_usd or trial.known_cost_usd) + trial.known_judge_cost_usd for trial in trials
        )
        for trial in trials:
            self._samples[trial.case, trial.arm].add(as_scored(trial))
        if self._taken == len(self._names):
            self.rounds = max(self.rounds + 1, self._pooled_rounds)
        if is_first and self.plan.needs_cost:
            finished = [trial for trial in trials if trial.outcome == "completed"] or trials
            self.unpriced = any(trial.cost_usd is None and trial.cost_source != "estimated" for trial in finished)
            if self.unpriced:
                self.rule = replace(self.rule, max_trials=max(self.rule.unpriced_trials, self._pooled_rounds))
        step = self._step()
        if isinstance(step, Decision):
            self.decision = step
        else:
            self._coming, self._round = step, self._slots_of(step)
            self._taken = max(self._taken, *(case + 1 for case, _ in step))

    def _step(self) -> Decision | Round:
        is_early = self.rounds < max(1, self._pooled_rounds) + TRIALS_TO_EXPECT_AN_ANSWER
        if is_early and (hopeless := early_decision(self.plan, self._folded)):
            return hopeless
        step = self._look(self._samples)
        if isinstance(step, Conclusion):
            self._last_round_for_doubts = self._last_round_for_doubts or 2 * self.rounds + ROUNDS_FOR_ANY_DOUBT
            self._conclusion = step
        elif self._conclusion is None:
            return step
        may_go_on = self.rounds < self._last_round_for_doubts and (
            self.plan.is_of_a_change or self.rounds < self.rule.max_trials
        )
        return decide(
            self.plan, self._folded, self._conclusion, self._look, may_go_on=may_go_on and not self.rule.fixed
        )

    def _look(self, samples: Samples) -> Conclusion | Round:
        if not self._names:
            return by_trigger_trials(self.plan, self._folded) if self.plan.rivals else _ONLY_TRIGGERS
        if self._taken < len(self._names):
            return self._look_at_a_sample(self._pairs(samples))
        return self._gate()(self._pairs(samples), self.rounds, self.rule)

    def _look_at_a_sample(self, pairs: Pairs) -> Conclusion | Round:
        cases, cap = len(self._names), self.plan.max_cost_usd or math.inf
        round_usd = (2 * cases + len(self.plan.trigger_slots())) * self._usd_a_run
        if round_usd <= cap:
            return in_both_arms(range(self._taken, cases))
        sample = f"a random sample of {self._taken} of its {cases} cases, since the cap cannot pay for them all"
        if found := promotion.decide_on_a_sample(pairs, self.rule):
            return found._replace(reason=f"{found.reason}. This rests on {sample}")
        if (room := int((cap - self._spent_usd) / (2 * self._usd_a_run) - 0.5)) > 0:
            return in_both_arms(range(self._taken, min(cases, self._taken + min(room, 2))))
        lift = score_difference(pairs).mean
        reason = f"the skill changes the mean score by {lift:+.2f} in {sample}. Chance could explain that"
        return Conclusion("undecided", reason, f"--max-cost-usd {math.ceil(round_usd)} pays for every case")

    def _pairs(self, samples: Samples) -> Pairs:
        return [(samples[name, self.plan.tested], samples[name, self.plan.control]) for name in self.drawn]

    def _gate(self) -> Look:
        """With what it needs to know of the cases and the money."""
        look, cap = GATES[self.plan.gate].look, self.plan.max_cost_usd or math.inf
        runs, left = (usd / self._usd_a_run if self._usd_a_run else math.inf for usd in (cap, cap - self._spent_usd))
        if look is promotion.look:
            return functools.partial(promotion.look, affordable_rounds=self.rounds + left / (2 * self._taken))
        if look is regression.look:
            names = [
                regression.Named(self.plan.cases[place].name, self._counted_checks(place)) for place in self._places
            ]
            return functools.partial(regression.look, names=names, affordable_runs=runs)
        return look

    def _counted_checks(self, place: int) -> list[str]:
        case = self.plan.cases[place]
        first = self.latest.get((case.name, self.plan.tested, 1))
        grades = first.graders if first else ()
        return [one_line(words, 120) for words, grade in zip(case.checks, grades, strict=False) if grade.counted]

    @property
    def _usd_a_run(self) -> float:
        return self._price_usd / len(self._folded)
