"""A plain suite's report in words and tables. Every form of it uses these."""

import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from cli.grading.labels.calibration import wording
from cli.statistics import SIGNIFICANT
from cli.text import money, one_line, percent, plural, tenths
from cli.verdicts.plain.case_status import case_passed, is_gate
from cli.verdicts.plain.regressions import is_cleared
from protocol.reports import Interval
from protocol.reports.suites import Attempt, CaseResult, Estimate, Rate, SuiteReport

SLICE_COLUMNS = ("slice", "bucket", "passed", "rate", "95% CI")
CASE_COLUMNS = ("case", "status", "baseline", "grader", "expected", "got", "details")
HISTORY_COLUMNS = (
    *("Date", "Version", "Verdict", "Gates", "Quality", "N", "Passed", "Accuracy", "95% CI (Wilson)"),
    *("McNemar vs baseline", "Regressions", "Notes"),
)


def title(report: SuiteReport) -> str:
    return f"{report.suite}{f' (version {report.version})' if report.version else ''} on {report.target}"


def summary_lines(report: SuiteReport) -> list[tuple[str, str]]:
    """A name and its figures. The two buckets always have a line each."""
    lines = [("Gates", _gates(report)), ("Quality", _quality(report))]
    if report.accuracy.n:
        lines.append(("Accuracy", rate(report.accuracy)))
    if report.k > 1 and report.pass_at_1.n:
        names = ("pass@1", f"pass@{report.k}", f"pass^{report.k}")
        lines += zip(names, map(_estimate, (report.pass_at_1, report.pass_at_k, report.pass_all_k)), strict=True)
    if (mean := report.mean_score).value is not None:
        span = f", 95% CI {mean.ci[0]:.2f}-{mean.ci[1]:.2f}" if mean.ci else ""
        lines.append(("Mean score", f"{mean.value:.2f} of 5 (N={mean.n}{span})"))
    if report.worst_slice:
        lines.append(("Worst slice", f"{report.worst_slice.title}: {rate(report.worst_slice)}"))
    lines.append(("Baseline", _baseline(report)))
    if report.judge:
        lines.append(
            ("Judge", f"{report.judge}, {wording(report.calibration) if report.calibration else 'not calibrated'}")
        )
    if report.cost_usd is not None or report.known_cost_usd:
        lines.append(("Cost", f"{'at least ' * (report.cost_usd is None)}{money(report.known_cost_usd)}"))
    return lines


def slice_rows(report: SuiteReport) -> list[list[str]]:
    return [[s.title, s.bucket, f"{s.passed}/{s.n}", percent(s.rate), span(s.widest_ci)] for s in report.slices]


def confusion_tables(report: SuiteReport) -> list[tuple[list[str], list[list[str]]]]:
    """The matrix, with a row for each expected label, and then each label's precision and recall."""
    if not report.confusion:
        return []
    rows = report.confusion.labels
    names, has_other = [one_line(row.label, 24) for row in rows], any(row.other for row in rows)
    matrix = [[row.label, *map(str, row.given), *[str(row.other)] * has_other] for row in rows]
    rates = [[row.label, *(rate(each) if each.n else "-" for each in (row.precision, row.recall))] for row in rows]
    return [(["expected \\ got", *names, *["(other)"] * has_other], matrix), (["label", "precision", "recall"], rates)]


def worst_first(cases: Sequence[CaseResult]) -> list[CaseResult]:
    """Failed gates, regressions, other failures, open cases, and then those that passed."""

    def rank(case: CaseResult) -> tuple[bool, ...]:
        if case.status == "pass":
            return (True,)
        has_regressed = case.previous == "pass" and not is_cleared(case)
        return False, case.status != "fail", bool(case_passed(case, is_gate)), not has_regressed

    return sorted(cases, key=rank)


def case_rows(report: SuiteReport) -> list[list[str]]:
    """The cases that did not pass."""
    rows = []
    for case in worst_first([case for case in report.cases if case.status != "pass"]):
        attempt, grader, details = trouble(case)
        status = case.status + " (gate)" * (case_passed(case, is_gate) is (False if case.status == "fail" else None))
        status += ", flaky" * (case.id in report.flaky)
        if case.repeats > 1:
            status += f", {sum(bool(attempt.passed) for attempt in case.attempts)}/{case.repeats}"
        cells = (case.expected or "", attempt.output if attempt else "")
        before = (case.previous or "") + ", edited" * case.edited
        rows.append([case.id, status, before, grader, *(one_line(cell, 40) for cell in cells), one_line(details, 80)])
    return rows


def trouble(case: CaseResult) -> tuple[Attempt | None, str, str]:
    """The attempt that best shows why a case did not pass, the criterion, and what it said."""
    sought = False if case.status == "fail" else None
    answers = case.attempts
    if case.reruns and case_passed(case, is_gate) is False:  # It was in a rerun that the gate failed.
        answers = tuple(
            a for a in case.answers if case_passed(replace(case, attempts=(), reruns=(a,)), is_gate) is False
        )
    attempt = next((attempt for attempt in answers if attempt.passed is sought), None)
    if attempt is None:
        return None, "", "not run"
    for check, grade in sorted(zip(case.checks, attempt.grades, strict=False), key=lambda pair: not pair[0].gate):
        if grade.passed is sought:
            if grade.labelled:
                return attempt, check.criterion, "failed in review" if check.judged else grade.evidence
            unheeded = "the judge may not decide this; " * (grade.passed is None and grade.judge_passed is not None)
            return attempt, check.criterion, unheeded + (grade.evidence or "not graded")
    return attempt, "", attempt.reason or attempt.outcome


def history_row(report: SuiteReport, quote: Callable[[str], str] = str) -> list[str]:
    """`quote` is applied to the user's own words."""
    accuracy, p = report.accuracy, report.mcnemar_p
    return [
        time.strftime("%Y-%m-%d %H:%M", time.localtime(report.started_at)),
        quote(report.version or ""),
        report.verdict,
        f"{report.gates.passed}/{report.gates.total}" if report.gates.total else "-",
        "-" if report.quality.score is None else tenths(report.quality.score),
        str(accuracy.n),
        str(accuracy.passed),
        percent(accuracy.rate),
        span(accuracy.widest_ci),
        "no baseline" if p is None else _significance(p),
        "-" if p is None else str(len(report.regressions)),
        quote("; ".join(filter(None, [report.note, "some cases only" * report.filtered, report.stopped]))),
    ]


def rate(figure: Rate) -> str:
    text = f"{figure.passed}/{figure.n} = {percent(figure.rate)}, 95% CI {span(figure.ci)}"
    if figure.groups:
        text += f"; clustered in {plural(figure.groups, 'group')}, {span(figure.clustered_ci)}"
    return text


def span(interval: Interval | None) -> str:
    return "-" if interval is None else f"{interval[0] * 100:.1f}-{interval[1]:.1%}"


def _gates(report: SuiteReport) -> str:
    gates = report.gates
    if not gates.total:
        return "none"
    state = "FAIL" if gates.failed else "PASS" if gates.passed == gates.total else "UNDECIDED"
    interval = f", 95% CI {span(gates.ci)} on N={gates.passed + gates.failed}" if gates.ci else ""
    return f"{gates.passed}/{gates.total} {state} ({plural(gates.failed, 'violation')}{interval})"


def _quality(report: SuiteReport) -> str:
    quality = report.quality
    if quality.score is None or quality.ci is None:
        return "no score"
    bar = "" if report.bar.min_quality is None else f"; the bar is {report.bar.min_quality:g}"
    interval = f"{quality.ci[0]:.1f}-{quality.ci[1]:.1f}"
    return f"{tenths(quality.score)}/100, weighted by severity (N={quality.n}, 95% CI {interval}){bar}"


def _estimate(figure: Estimate) -> str:
    return f"{percent(figure.value)} (N={figure.n}, 95% CI {span(figure.ci)})"


def _baseline(report: SuiteReport) -> str:
    if report.baseline is None:
        return "none"
    if report.mcnemar_p is None:
        return "no case could be compared"
    flips = f"{plural(len(report.regressions), 'regression')}, {len(report.fixes)} fixed"
    flips += f", {len(report.flaky)} flaky" * bool(report.flaky)
    return f"{flips}; McNemar {_significance(report.mcnemar_p)}"


def _significance(p: float) -> str:
    return f"p={p:.3g}, {'significant' if p < SIGNIFICANT else 'not significant'}"
