"""From a run's cases to its figures, its verdict and its notes."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from cli import statistics
from cli.grading.labels.file import Label
from cli.statistics import SIGNIFICANT, TOLERANCE
from cli.text import first_few, percent, plural, tenths
from cli.verdicts.plain import figures, regressions
from cli.verdicts.plain.case_status import case_passed, is_gate, settled
from cli.verdicts.plain.confusion import confusion
from protocol.reports import Verdict
from protocol.reports.suites import CaseResult, SuiteReport


def compute_verdict(report: SuiteReport, labels: Mapping[str, Label]) -> SuiteReport:
    cases = tuple(settled(case, labels, report.calibration) for case in report.cases)
    in_gates, in_quality = figures.in_bucket(cases, gate=True), figures.in_bucket(cases, gate=False)
    slices = figures.slices(cases, in_gates, in_quality)
    k, at_1, at_k, all_k = figures.repeated(in_quality)
    fallen, fixed = regressions.fallen(cases), regressions.fixed(cases)
    is_broad = regressions.is_broad_fall(len(fallen), len(fixed))
    flaky = tuple(case.id for case in fallen if regressions.is_cleared(case) and not is_broad)
    unsure = [case.id for case in fallen if regressions.lacks_reruns(case, len(flaky)) and not is_broad]
    report = replace(
        report,
        cases=cases,
        gates=figures.gates(cases, in_gates),
        quality=figures.quality(in_quality),
        accuracy=figures.rate(in_quality),
        k=k,
        pass_at_1=at_1,
        pass_at_k=at_k,
        pass_all_k=all_k,
        mean_score=figures.mean_score(cases),
        slices=slices,
        worst_slice=next((part for part in slices if part.bucket == "quality"), slices[0] if slices else None),
        confusion=confusion(cases),
        regressions=tuple(case.id for case in fallen if case.id not in (*flaky, *unsure)),
        flaky=flaky,
        fixes=tuple(case.id for case in fixed),
        mcnemar_p=statistics.mcnemar(len(fallen), len(fixed)) if regressions.compared(cases) else None,
    )
    verdict, reason = _decide(report, unsure)
    return replace(report, verdict=verdict, reason=reason, notes=tuple(_notes(report)))


def _decide(report: SuiteReport, unsure: Sequence[str]) -> tuple[Verdict, str]:
    """A failure that is certain stands, whatever is missing. A pass needs every case."""
    named = {status: [c.id for c in report.cases if c.status == status] for status in ("undecided", "error")}
    bar = report.bar
    has_baseline = any(case.previous for case in report.cases)
    has_bar = bar.min_quality is not None or bar.min_slice is not None
    strict = not has_baseline and not has_bar
    if report.stopped:
        return "partial", report.stopped
    failures = []
    if broken := [case.id for case in report.cases if case_passed(case, is_gate) is False]:
        failures.append(f"{plural(len(broken), 'hard gate')} failed ({first_few(broken)})")
    if report.regressions:
        failures.append(f"{plural(len(report.regressions), 'regression')} ({first_few(report.regressions)})")
    # What the baseline does not know must meet the suite's own bars. With none, it must pass.
    unknown = [case for case in report.cases if not case.previous and not has_bar]
    if others := [case.id for case in unknown if case.status == "fail" and case_passed(case, is_gate) is not False]:
        which = " that the baseline does not know" if has_baseline else ""
        failures.append(f"{plural(len(others), 'case')}{which} failed ({first_few(others)})")
    open_cases = [case.id for case in report.cases if _is_open(case)]
    if not open_cases:
        failures += _under_the_bar(report)
    if failures:
        return "fail", "; ".join(failures)
    if named["error"]:
        return (
            "partial",
            f"{plural(len(named['error']), 'case')} had no answer or no grade ({first_few(named['error'])})",
        )
    if unsure:
        return (
            "partial",
            f"{plural(len(unsure), 'case')} fell, with no answer or no grade in reruns ({first_few(unsure)})",
        )
    if named["undecided"]:
        return "inconclusive", f"{plural(len(named['undecided']), 'case')} undecided: {_wait(report)}"
    # A case that failed one check can still be open in another, which a gate or a bar depends on.
    if report.gates.passed < report.gates.total or (open_cases and has_bar):
        return "inconclusive", f"some checks have no result ({first_few(open_cases)})"
    if bar.improvement and (doubt := _doubt(report)):
        return "inconclusive", f"no regression, but the improvement is not confirmed: {doubt}"
    met = ["every hard gate holds"] * bool(report.gates.total) + ["no regression"] * has_baseline
    met += ["the quality bar is met"] * has_bar
    met += ["the improvement is confirmed"] * bar.improvement
    if failing := sum(case.status == "fail" for case in report.cases):
        met.append(f"{plural(failing, 'case')} failed")
    return "pass", "every case passed" if strict else "; ".join(met)


def _is_open(case: CaseResult) -> bool:
    return any(a.outcome == "error" or any(grade.passed is None for grade in a.grades) for a in case.attempts)


def _under_the_bar(report: SuiteReport) -> list[str]:
    bar, score, worst = report.bar, report.quality.score, report.worst_slice
    missed = []
    if bar.min_quality is not None and score is not None and score < bar.min_quality - TOLERANCE:
        missed.append(f"the quality score, {tenths(score)}, is under the bar of {bar.min_quality:g}")
    if bar.min_slice is not None and worst and worst.passed * 100 < bar.min_slice * worst.n - TOLERANCE:
        missed.append(f"the {worst.title}, at {worst.passed}/{worst.n}, is under the bar of {bar.min_slice:g}%")
    return missed


def _wait(report: SuiteReport) -> str:
    waiting = [
        check
        for case in report.cases
        for attempt in case.attempts
        for check, grade in zip(case.checks, attempt.grades, strict=False)
        if grade.passed is None
    ]
    if not any(check.judged for check in waiting):
        return "label the outputs with `harness suite review`"
    if report.calibration and report.calibration.distrusted:
        return "the judge agrees too little with the labels. Choose another, or label with `harness suite review`"
    which = "a judge that is not calibrated on its rubric" if report.calibration else "an uncalibrated judge"
    return f"{which} cannot pass a hard gate. Run `harness suite review`, then `harness suite calibrate`"


def _doubt(report: SuiteReport) -> str | None:
    """An edited case shows nothing about the target, and the cases of a group flip together, so it counts once."""
    if report.baseline and report.baseline.other_judge:
        return f"the baseline had another judge, {report.baseline.other_judge}"
    compared = regressions.compared(report.cases)
    if any(case.previous_repeats is None for case in compared):
        return "the baseline does not record its repeats or its judge; save it again, from the earlier target"
    if short := next((case for case in compared if case.repeats < (case.previous_repeats or 0)), None):
        return f"the baseline had {short.previous_repeats} repeats of a case, and this run has {short.repeats}"
    gains = Counter[Hashable]()
    for case in compared:
        if not case.edited:
            gains[figures.group_of(case)] += regressions.change(case)
    better, worse = sum(gain > 0 for gain in gains.values()), sum(gain < 0 for gain in gains.values())
    p = statistics.mcnemar(worse, better)
    if better > worse and p < SIGNIFICANT:
        return None
    return f"{plural(better, 'independent gain')} in unedited cases (McNemar p={p:.3g})"


def _notes(report: SuiteReport) -> Iterator[str]:
    accuracy, cases = report.accuracy, report.cases
    enough = statistics.cases_for_margin(0.10)
    if 0 < accuracy.n < enough:
        yield (
            f"N={accuracy.n} is too small to trust a rate: it takes {enough} cases for ±10 points, and "
            f"{statistics.cases_for_margin(0.05)} for ±5."
        )
    if accuracy.widest_ci and accuracy.passed == accuracy.n:
        allowed = percent(1 - accuracy.widest_ci[0])
        yield (
            "100% may mean that the suite is too easy, or has leaked. "
            f"The true failure rate could still be {allowed}; add harder cases."
        )
    if report.mcnemar_p is not None and report.mcnemar_p < SIGNIFICANT and not report.regressions and _doubt(report):
        yield f"The gain does not hold once edited cases and groups are allowed for: {_doubt(report)}."
    if report.baseline:
        yield from _rerun_notes(report)
        if judge := report.baseline.other_judge:
            yield f"The judged cases are not compared: the baseline had another judge, {judge}."
        if new := [case for case in cases if not case.previous]:
            failing = [case.id for case in new if case.status == "fail"]
            yield f"Not in the baseline: {plural(len(new), 'case')}" + (
                f"; failing: {first_few(failing)}." if failing else "."
            )
        if edited := [case.id for case in cases if case.edited]:
            yield f"Edited since the baseline: {first_few(edited)}."
        if report.baseline.removed:
            yield f"Passed in the baseline, and no longer in the suite: {first_few(report.baseline.removed)}."
    attempts = [attempt for case in cases for attempt in case.answers]
    grades = [grade for attempt in attempts for grade in attempt.grades]
    counts = {
        "Cases left out of the rates, for want of an answer or a grade": sum(
            case.status in ("error", "undecided") for case in cases
        ),
        "Tries made again after a crash, a timeout or an error": sum(len(attempt.retries) for attempt in attempts),
        "Grades that come from labels": sum(grade.labelled for grade in grades),
        "Malformed replies of the judge, each counted as a failure": sum(grade.malformed for grade in grades),
        "Outputs that were cut for the judge": sum(grade.cut is not None for grade in grades),
    }
    yield from (f"{what}: {count:,}." for what, count in counts.items() if count)
    if report.judge and report.judge == report.target:
        yield "The judge is also the target, and may favour its own work."


def _rerun_notes(report: SuiteReport) -> Iterator[str]:
    reruns = {case.id: regressions.rerun_results(case) for case in report.cases if case.reruns}

    def counted(names: Sequence[str], result: bool) -> str:
        rarest_first = sorted(names, key=lambda name: reruns[name].count(True) / len(reruns[name]))
        return first_few([f"{name} ({reruns[name].count(result)} of {len(reruns[name])})" for name in rarest_first])

    if report.flaky:
        yield f"Flaky, so no regression. These failed, and then passed a rerun: {counted(report.flaky, True)}."
    if confirmed := [name for name in report.regressions if name in reruns]:
        yield f"Regressions that failed their reruns too: {counted(confirmed, False)}."
    if regressions.is_broad_fall(len(report.regressions), len(report.fixes)):
        yield "More cases fell than chance explains, so each counts as a regression without a rerun."
