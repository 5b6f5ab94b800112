"""Several arms against one control. Each has a tally of its own, and all read the same control trials."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from cli.verdicts.plan import ComparisonPlan, SkillPlan, Slot
from cli.verdicts.tally import GateTally
from cli.verdicts.verdict import Decision
from protocol.records import Trial
from protocol.reports import Effect


def pairs_with_trials(plan: SkillPlan, trials: Sequence[Trial]) -> Iterator[tuple[int, ComparisonPlan, list[Trial]]]:
    """As reports show them, each with the number of its comparison. The first is charged for a shared control."""
    by_comparison = defaultdict(list)
    for trial in trials:
        by_comparison[trial.measurement].append(trial)
    for index, whole in enumerate(plan.measurements):
        for place, pair in enumerate(whole.pairs()):
            own = (trial for trial in by_comparison[index] if trial.arm in pair.arms)
            yield index, pair, [_paid_for(t) if place and t.arm == pair.control else t for t in own]


def _paid_for(trial: Trial) -> Trial:
    origin = trial.reused_from or trial.suite_run_id
    return replace(trial, reused_from=origin, judge_cost_usd=0.0, known_judge_cost_usd=0.0)


class ContestTally:
    """Wants what any undecided pair wants, so a decided candidate costs no more and a control trial is run once."""

    def __init__(self, plan: ComparisonPlan, trials: Iterable[Trial] = ()) -> None:
        self.latest: dict[Slot, Trial] = {}
        self._plan = plan
        self._pairs = [GateTally(pair) for pair in plan.pairs()]
        for trial in trials:
            self.add(trial)

    @property
    def is_finished(self) -> bool:
        return all(pair.is_finished for pair in self._pairs)

    @property
    def decision(self) -> Decision | None:
        return Decision("done", "") if self.is_finished else None

    @property
    def effects(self) -> list[Effect]:
        return [effect for pair in self._pairs for effect in pair.effects]

    @property
    def rounds(self) -> int:
        """Of the pair that is furthest behind."""
        pairs = [pair for pair in self._pairs if not pair.is_finished]
        return min((pair.rounds for pair in pairs), default=max((p.rounds for p in self._pairs), default=0))

    def next_slots(self, workers: int) -> list[Slot]:
        """The arms of one case stay together, and take turns to go first. No pair runs ahead of the others."""
        pairs = [pair for pair in self._pairs if not pair.is_finished and pair.rounds == self.rounds]
        share = 2 * workers // (len(pairs) + 1)
        wanted = {slot for pair in pairs for slot in pair.next_slots(max(1, share))}
        arms, cases = self._plan.arms, {case.name: place for place, case in enumerate(self._plan.cases)}
        return sorted(wanted, key=lambda slot: (slot[2], cases[slot[0]], (arms.index(slot[1]) - slot[2]) % len(arms)))

    def add(self, trial: Trial) -> None:
        if trial.slot not in self.latest or self.latest[trial.slot].score is None:
            self.latest[trial.slot] = trial
        for pair in self._pairs:
            if trial.arm in pair.plan.arms:
                pair.add(trial)

    def counted(self) -> list[Trial]:
        behind = {trial.run_id for pair in self._pairs for trial in pair.counted()}
        return [trial for trial in self.latest.values() if trial.run_id in behind]


def tally_for(plan: ComparisonPlan, trials: Iterable[Trial] = ()) -> GateTally | ContestTally:
    return ContestTally(plan, trials) if plan.contenders else GateTally(plan, trials)
