"""The part of a report that `eval compare` adds: how each candidate stands against the control."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from cli.verdicts.plan import ComparisonPlan, Contender, SkillPlan
from protocol.reports import Effect
from protocol.reports.skills import Compared, ComparedVerdict, Result, SkillReport

# Findings that take the control for the skill's absence. The table of cases and tokens says the same.
_OF_A_GATE = ("case_fixed", "case_worse", "token_cost")
_BY_EFFECT: dict[Effect, ComparedVerdict] = {
    "better": "better",
    "worse": "worse",
    "neither": "same",
    "undecided": "inconclusive",
}


def with_comparisons(report: SkillReport, plan: SkillPlan) -> SkillReport:
    """`report` has a result for each pair."""
    pending, results, comparisons = iter(report.results), list[Result](), list[Compared]()
    for whole in plan.measurements:
        by_arm = {arm: next(pending) for arm in whole.arms[1:]}
        for each in whole.contenders[1:]:
            comparisons.append(compared := _compared(whole, each, by_arm.get(each.arm)))
            if each.arm == each.label:
                results.append(_restated(by_arm[each.arm], compared))
    counts = Counter(each.verdict for each in comparisons)
    stopped = next((r.reason for r in results if r.verdict == "partial"), None)
    return replace(
        report,
        verdict="partial" if stopped else "done",
        reason=stopped
        or ", ".join(f"{counts[verdict]} {verdict}" for verdict in _BY_EFFECT.values() if counts[verdict]),
        results=results,
        comparisons=tuple(comparisons),
    )


def _compared(whole: ComparisonPlan, tested: Contender, result: Result | None) -> Compared:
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
    )
    if result is None:
        return same
    return replace(
        same,
        verdict=_BY_EFFECT[result.effect or "undecided"],
        reason=result.reason,
        delta=result.delta,
        delta_ci=result.delta_ci,
        trials=sum(case.with_skill.trials for case in result.cases),
        tokens=_mean([case.with_skill.tokens.mean for case in result.cases]),
        control_tokens=_mean([case.without.tokens.mean for case in result.cases if case.without]),
    )


def _restated(result: Result, compared: Compared) -> Result:
    findings = tuple(finding for finding in result.findings if finding.kind not in _OF_A_GATE)
    return replace(result, compared=compared, findings=findings)


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if len(known) == len(values) else None
