"""The part of a report that `eval compare` adds: how each candidate stands against the control."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from cli.statistics import Z95, Moments, difference, moments
from cli.verdicts.moves import move_of
from cli.verdicts.plan import ComparisonPlan, Contender, SkillPlan
from cli.verdicts.triggers import triggering
from protocol.records import Trial
from protocol.reports import Effect
from protocol.reports.skills import ArmReport, Compared, ComparedVerdict, Result, SkillReport

# Findings that take the control for the skill's absence. The table of cases and tokens says the same.
_OF_A_GATE = ("case_fixed", "case_worse", "token_cost")
_BY_EFFECT: dict[Effect, ComparedVerdict] = {
    "better": "better",
    "worse": "worse",
    "neither": "same",
    "undecided": "inconclusive",
}


def in_words(verdict: ComparedVerdict, *, by_section: bool) -> str:
    """Neither test can see a small difference, so `same` never claims that there is none."""
    if verdict != "same":
        return verdict
    return "no large loss seen" if by_section else "no large difference"


def with_comparisons(report: SkillReport, plan: SkillPlan, trials: Sequence[Trial]) -> SkillReport:
    """`report` has a result for each pair."""
    pending, results, comparisons = iter(report.results), list[Result](), list[Compared]()
    for index, whole in enumerate(plan.measurements):
        scored = [trial for trial in trials if trial.measurement == index and trial.score is not None]
        by_arm = {arm: next(pending) for arm in whole.arms[1:]}
        for each in whole.contenders[1:]:
            comparisons.append(compared := _compared(whole, each, by_arm.get(each.arm), scored))
            if each.arm == each.label:
                results.append(_restated(by_arm[each.arm], compared))
    counts = Counter(each.verdict for each in comparisons)
    stopped = next((r.reason for r in results if r.verdict == "partial"), None)
    words = {verdict: in_words(verdict, by_section=plan.options.sections) for verdict in _BY_EFFECT.values()}
    summed_up = ", ".join(f"{counts[v]} {'with ' * (v == 'same')}{said}" for v, said in words.items() if counts[v])
    report = replace(report, results=results, comparisons=tuple(comparisons))
    return replace(report, verdict="partial" if stopped else "done", reason=stopped or summed_up)


def _compared(whole: ComparisonPlan, tested: Contender, result: Result | None, trials: Sequence[Trial]) -> Compared:
    same = Compared(
        tested=tested.label,
        control=whole.contenders[0].label,
        target=whole.target,
        verdict="same",
        reason="it gives the agent the same files as the control, so nothing was run",
        delta=0.0,
        delta_ci=(0.0, 0.0),
        section=tested.section,
        section_tokens=tested.section_tokens,
        control_target=whole.contenders[0].target,
    )
    if result is None:
        return same
    controls, key = (case.arms().get(result.control_key) for case in result.cases), result.control_key
    counts = ((each, each.arms().get(key)) for each in result.checks)
    moves = (move_of(each.case, each.check, before, each.with_skill) for each, before in counts if before)
    counts_towards = {case.name for case in whole.cases if case.counts}
    pairs = ((case.with_skill, case.arms().get(key)) for case in result.cases if case.case in counts_towards)
    both = [(ours, theirs) for ours, theirs in pairs if ours.trials and theirs and theirs.trials]
    so_far = difference([(scores_of(ours), scores_of(theirs)) for ours, theirs in both]) if both else None
    if so_far and result.delta is None and not whole.is_of_a_change:  # The cap ended its first round.
        covered = f"{result.reason}. The figures cover {len(both)} of its {len(counts_towards)} cases"
        result = replace(result, delta=so_far.mean, delta_ci=so_far.interval(whole.rule.stricter(Z95)), reason=covered)
    ours, theirs = [pair[0] for pair in both], [pair[1] for pair in both]
    return replace(
        same,
        score=_mean([arm.score_mean for arm in ours]),
        control_score=_mean([arm.score_mean for arm in theirs]),
        cost_per_success_usd=_cost_per_success(ours),
        control_cost_per_success_usd=_cost_per_success(theirs),
        verdict=_BY_EFFECT[result.effect or "undecided"],
        reason=result.reason,
        delta=result.change if whole.is_of_a_change else result.delta,
        delta_ci=result.delta_ci,
        possible_loss=_possible_loss(whole, tested.arm, trials) if tested.section else None,
        trials=sum(case.with_skill.trials for case in result.cases),
        tokens=_mean([case.with_skill.tokens.mean for case in result.cases if case.arms().get(key)]),
        control_tokens=_mean([control.tokens.mean for control in controls if control]),
        moved=tuple(filter(None, moves)),
        trigger=result.trigger,
        control_trigger=triggering(whole, trials, whole.control),
    )


def scores_of(arm: ArmReport) -> Moments:
    return Moments(arm.trials, arm.score_mean or 0.0, (arm.score_sd or 0.0) ** 2 * max(0, arm.trials - 1))


def _cost_per_success(cases: Sequence[ArmReport]) -> float | None:
    """Every case counts equally, as in the score. The failed trials are paid for too, and the judge is left out."""
    cost, rate = _mean([arm.cost_usd.mean for arm in cases]), _mean([arm.pass_rate for arm in cases])
    return cost / rate if cost is not None and rate else None


def _possible_loss(whole: ComparisonPlan, arm: str, trials: Sequence[Trial]) -> float | None:
    """The largest loss in the interval. A control that did not run is taken to have had full marks."""
    strata = []
    for case in (case.name for case in whole.cases if case.counts):
        cut, uncut = (
            [t.score or 0 for t in trials if (t.case, t.arm) == (case, each)] for each in (arm, whole.control)
        )
        if not cut:
            return None
        strata.append((moments(cut), moments(uncut or [1.0] * len(cut))))
    return max(0.0, -difference(strata).interval(whole.rule.stricter(Z95))[0]) if strata else None


def _restated(result: Result, compared: Compared) -> Result:
    findings = tuple(finding for finding in result.findings if finding.kind not in _OF_A_GATE)
    return replace(result, compared=compared, findings=findings)


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known and len(known) == len(values) else None
