"""Works a plain suite's report out from its outline and its trials."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from cli.grading.labels.file import read_labels
from cli.verdicts.plain.case_status import settled
from cli.verdicts.plain.verdict import compute_verdict
from protocol.records import Grade, Trial, known_spend
from protocol.reports.suites import Attempt, CaseResult, Check, Graded, Outcome, SuiteReport
from protocol.system.confinement import refusal_advice

_OUTCOMES: dict[str, Outcome] = {"completed": "answered", "timeout": "timeout", "error": "error"}


def build_suite_report(outline: SuiteReport, trials: Sequence[Trial], stopped: str | None) -> SuiteReport:
    cases = _answered(outline, trials)
    report = replace(outline, cases=cases, stopped=stopped, cost_usd=_cost(trials), known_cost_usd=known_spend(trials))
    report = compute_verdict(report, read_labels(Path(outline.file)))
    refused = [trial for trial in trials if trial.refused_hosts and not trial.passed]
    if report.verdict != "fail" or not refused:
        return report
    advice = refusal_advice({host for trial in refused for host in trial.refused_hosts})
    ids = {trial.case for trial in refused}
    others = replace(outline, cases=tuple(case for case in outline.cases if case.id not in ids))
    if others.cases and build_suite_report(others, [t for t in trials if t.case not in ids], stopped).verdict == "fail":
        return replace(report, notes=(*report.notes, f"It also fails without the cases in which {advice}."))
    return replace(report, verdict="inconclusive", reason=f"{advice}. Here, {report.reason}")


def settled_cases(outline: SuiteReport, trials: Sequence[Trial]) -> list[CaseResult]:
    """The cases of that report, without its figures."""
    labels = read_labels(Path(outline.file))
    return [settled(case, labels, outline.calibration) for case in _answered(outline, trials)]


def _answered(outline: SuiteReport, trials: Sequence[Trial]) -> tuple[CaseResult, ...]:
    tries: defaultdict[str, defaultdict[int, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        tries[trial.case][trial.trial].append(trial)
    cases = []
    for case in outline.cases:
        answers = [_attempt(case, each) for _, each in sorted(tries[case.id].items())]
        first = sum(answer.repeat <= case.repeats for answer in answers)
        cases.append(replace(case, attempts=tuple(answers[:first]), reruns=tuple(answers[first:])))
    return tuple(cases)


def _attempt(case: CaseResult, tries: Sequence[Trial]) -> Attempt:
    last = tries[-1]
    outcome = "answered" if last.ungraded and last.graders else _OUTCOMES.get(last.outcome, "crashed")
    return Attempt(
        repeat=last.trial,
        outcome=outcome,
        reason=None if outcome == "answered" else last.reason,
        retries=tuple(trial.reason or trial.outcome for trial in tries[:-1]),
        output=last.output,
        grades=tuple(map(_graded, case.checks, last.graders, last.label_keys)),
        duration_ms=round((last.wall_seconds or 0) * 1000),
        tokens_in=last.tokens_in,
        tokens_out=last.tokens_out,
        cost_usd=_cost(tries),
        run_id=last.run_id if last.adapter else None,
    )


def _graded(check: Check, grade: Grade, key: str | None) -> Graded:
    return Graded(
        passed=grade.passed,
        evidence=grade.evidence,
        judge_passed=grade.passed if check.judged else None,
        score=float(grade.votes[0]) if check.type == "model_based" and grade.votes else None,
        malformed=grade.malformed_votes,
        cut=grade.cut,
        label_key=key,
    )


def _cost(trials: Sequence[Trial]) -> float | None:
    unknown = any((t.cost_usd is None and not t.reused_from) or t.judge_cost_usd is None for t in trials)
    return None if unknown or not trials else known_spend(trials)
