"""What counts: labels over judges, judges as far as they are trusted, and from those each case's status.

Throughout, None is a result that is not known yet. It decides nothing that the known ones have not.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from cli.grading.labels.file import Label, rubric_digest
from protocol.reports.calibration import Calibration
from protocol.reports.suites import Attempt, CaseResult, Check, Graded, Require, Status

Chosen = Callable[[Check], bool]


def settled(case: CaseResult, labels: Mapping[str, Label], calibration: Calibration | None) -> CaseResult:
    attempts = []
    for attempt in case.answers:
        grades = tuple(_counted(c, g, labels, calibration) for c, g in zip(case.checks, attempt.grades, strict=False))
        attempt = replace(attempt, grades=grades)
        attempts.append(replace(attempt, passed=_attempt_passed(case, attempt, lambda check: True)))
    first = len(case.attempts)
    case = replace(case, attempts=tuple(attempts[:first]), reruns=tuple(attempts[first:]))
    passed = _all([case_passed(case, is_gate), case_passed(case, is_quality)])
    status: Status = "pass" if passed else "fail" if passed is False else "error" if lacks_result(case) else "undecided"
    return replace(case, status=status)


def is_gate(check: Check) -> bool:
    return check.gate


def is_quality(check: Check) -> bool:
    return not check.gate


def results(case: CaseResult, chosen: Chosen) -> list[bool | None]:
    """For each repeat, whether it passed the chosen checks."""
    made = [_attempt_passed(case, attempt, chosen) for attempt in case.attempts]
    return made + [None] * (case.repeats - len(made))


def case_passed(case: CaseResult, chosen: Chosen) -> bool | None:
    """The chosen checks are of one bucket. A gate must hold in every repeat, and in every rerun."""
    checks = list(filter(chosen, case.checks))
    if checks and checks[0].gate and any(_attempt_passed(case, rerun, chosen) is False for rerun in case.reruns):
        return False
    return _enough(results(case, chosen), "all" if checks[0].gate else case.require) if checks else True


def quality_share(case: CaseResult) -> float:
    """The weighted share of its quality checks that passed, as far as they are known, averaged over its repeats."""
    shares = []
    for attempt in case.attempts:
        pairs = zip(case.checks, attempt.grades, strict=False)
        known = [(check.weight, grade.passed) for check, grade in pairs if not check.gate and grade.passed is not None]
        if known:
            shares.append(sum(weight for weight, passed in known if passed) / sum(weight for weight, _ in known))
        elif attempt.outcome in ("crashed", "timeout"):
            shares.append(0.0)
    return sum(shares) / len(shares)


def _counted(check: Check, grade: Graded, labels: Mapping[str, Label], calibration: Calibration | None) -> Graded:
    if label := labels.get(grade.label_key or ""):
        said = f"{'passed' if label.passed else 'failed'} in review{f': {label.note}' * bool(label.note)}"
        return replace(grade, passed=label.passed, labelled=True, evidence=grade.evidence if check.judged else said)
    if check.type == "human":
        return replace(grade, passed=None, labelled=False, evidence="awaits review")
    if not check.judged:
        return grade
    distrusted = bool(calibration and calibration.distrusted)
    covered = calibration and calibration.trusted and rubric_digest(check.question or {}) in calibration.rubrics
    unproven = check.gate and grade.judge_passed and not covered
    return replace(grade, passed=None if distrusted or unproven else grade.judge_passed, labelled=False)


def _attempt_passed(case: CaseResult, attempt: Attempt, chosen: Chosen) -> bool | None:
    if attempt.outcome != "answered":
        return None if attempt.outcome == "error" else False
    return _all(grade.passed for check, grade in zip(case.checks, attempt.grades, strict=True) if chosen(check))


def lacks_result(case: CaseResult) -> bool:
    """An answer or a grade is missing, which no review could supply."""
    return len(case.attempts) < case.repeats or any(
        attempt.outcome == "error"
        or any(
            grade.passed is None and grade.judge_passed is None and check.type != "human"
            for check, grade in zip(case.checks, attempt.grades, strict=False)
        )
        for attempt in case.attempts
    )


def _all(outcomes: Iterable[bool | None]) -> bool | None:
    return _enough(list(outcomes), "all")


def _enough(outcomes: Sequence[bool | None], require: Require) -> bool | None:
    needed = len(outcomes) if require == "all" else 1 if require == "any" else len(outcomes) // 2 + 1
    if outcomes.count(True) >= needed:
        return True
    return None if len(outcomes) - outcomes.count(False) >= needed else False
