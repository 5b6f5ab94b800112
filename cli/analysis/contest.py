"""Several candidates against one control. Each is an ordinary pair of arms, and all read the same control trials."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from cli.analysis.tally import GateTally
from cli.analysis.verdict import Decision
from cli.experiment.plan import WITH, WITHOUT, ComparisonPlan, SkillPlan, Slot
from protocol.records import Trial
from protocol.reports import Effect


def pair_plans(plan: ComparisonPlan) -> dict[str, ComparisonPlan]:
    """By the tested arm. In each, that arm is `with` and the control is `without`."""
    control, *others = plan.contenders
    return {
        each.arm: replace(
            plan,
            repo=each.repo,
            skill=each.skill,
            skill_version=each.version or "",
            base_version=control.version,
            arms=(WITH, WITHOUT),
            contenders=(control, each),
        )
        for each in others
        if each.arm == each.label
    }


def as_pairs(plan: SkillPlan, trials: Sequence[Trial]) -> tuple[SkillPlan, Sequence[Trial]]:
    """As reports show it: a measurement for each candidate. The first is charged for the control."""
    if not plan.options.labels:
        return plan, trials
    by_arm = defaultdict(list)
    for trial in trials:
        by_arm[trial.measurement, trial.arm].append(trial)
    plans: list[ComparisonPlan] = []
    paired: list[Trial] = []
    for index, whole in enumerate(plan.measurements):
        control = by_arm[index, whole.arms[0]]
        for arm, pair in pair_plans(whole).items():
            paired += [replace(trial, measurement=len(plans), arm=WITH) for trial in by_arm[index, arm]]
            paired += [replace(trial, measurement=len(plans), arm=WITHOUT) for trial in control]
            control = list(map(_paid_for, control))
            plans.append(pair)
    return replace(plan, measurements=tuple(plans)), paired


def _paid_for(trial: Trial) -> Trial:
    origin = trial.reused_from or trial.suite_run_id
    return replace(trial, reused_from=origin, judge_cost_usd=0.0, known_judge_cost_usd=0.0)


class ContestTally:
    """Wants what any undecided pair wants, so a decided candidate costs no more and a control trial is run once."""

    needs_own_trials = False

    def __init__(self, plan: ComparisonPlan, trials: Iterable[Trial] = ()) -> None:
        self.latest: dict[Slot, Trial] = {}
        self._plan = plan
        self._control = plan.arms[0]
        self._pairs = {arm: GateTally(pair) for arm, pair in pair_plans(plan).items()}
        for trial in trials:
            self.add(trial)

    @property
    def is_finished(self) -> bool:
        return all(pair.is_finished for pair in self._pairs.values())

    @property
    def decision(self) -> Decision | None:
        return Decision("done", "") if self.is_finished else None

    @property
    def effects(self) -> list[Effect]:
        return [effect for pair in self._pairs.values() for effect in pair.effects]

    @property
    def rounds(self) -> int:
        """Of the pair that is furthest behind."""
        pairs = [pair for pair in self._pairs.values() if not pair.is_finished]
        return min((pair.rounds for pair in pairs), default=max((p.rounds for p in self._pairs.values()), default=0))

    def next_slots(self, workers: int) -> list[Slot]:
        """The arms of one case stay together, and take turns to go first. No pair runs ahead of the others."""
        pairs = {arm: pair for arm, pair in self._pairs.items() if not pair.is_finished and pair.rounds == self.rounds}
        share = 2 * workers // (len(pairs) + 1)
        wanted = {
            (case, arm if side == WITH else self._control, number)
            for arm, pair in pairs.items()
            for case, side, number in pair.next_slots(max(1, share))
        }
        arms, cases = self._plan.arms, {case.name: place for place, case in enumerate(self._plan.cases)}
        return sorted(wanted, key=lambda slot: (slot[2], cases[slot[0]], (arms.index(slot[1]) - slot[2]) % len(arms)))

    def add(self, trial: Trial) -> None:
        slot = (trial.case, trial.arm, trial.trial)
        if slot not in self.latest or self.latest[slot].score is None:
            self.latest[slot] = trial
        for arm, pair in self._pairs.items():
            if trial.arm in (arm, self._control):
                pair.add(replace(trial, arm=WITH if trial.arm == arm else WITHOUT))

    def close(self, slot: Slot) -> None:
        """Only a score fills a slot here."""

    def counted(self) -> list[Trial]:
        behind = {trial.run_id for pair in self._pairs.values() for trial in pair.counted()}
        return [trial for trial in self.latest.values() if trial.run_id in behind]


def tally_for(plan: ComparisonPlan, trials: Iterable[Trial] = ()) -> GateTally | ContestTally:
    return ContestTally(plan, trials) if plan.contenders else GateTally(plan, trials)
