"""Cases that differ from the baseline, and which of those are regressions.

A target that answers at random fails some cases by luck. So a case that fell on a quality check is run again, and
one pass clears it. A target that got worse on many cases would clear each of them, so the first answers are also
tested together.
"""

from collections.abc import Sequence
from itertools import count, groupby

from msgspec.structs import replace

from cli import statistics
from cli.verdicts.plain.case_status import case_passed, is_gate, is_quality, lacks_result
from protocol.reports.suites import CaseResult

RISK = 0.03  # That some unchanged case fails all its reruns. The test of the whole takes the rest of 5%.


def compared(cases: Sequence[CaseResult]) -> list[CaseResult]:
    return [case for case in cases if case.previous and case.status in ("pass", "fail")]


def change(case: CaseResult) -> int:
    """1 for a fix and -1 for a fall, with as many repeats as the baseline had. Fewer can only show some."""
    repeats = case.previous_repeats or case.repeats
    alike = replace(case, repeats=repeats, attempts=case.attempts[:repeats])
    passed = [case_passed(alike, bucket) for bucket in (is_gate, is_quality)]
    if case.previous == "pass":
        return -1 if False in passed or (repeats > case.repeats and case.status == "fail") else 0
    return 1 if all(passed) else 0


def fallen(cases: Sequence[CaseResult]) -> list[CaseResult]:
    return [case for case in compared(cases) if change(case) < 0]


def fixed(cases: Sequence[CaseResult]) -> list[CaseResult]:
    return [case for case in compared(cases) if change(case) > 0]


def is_broad_fall(falls: int, fixes: int) -> bool:
    return falls > fixes and statistics.mcnemar(falls, fixes) < statistics.SIGNIFICANT


def rerun_size(case: CaseResult) -> int:
    """How many answers make one rerun: as many as the case was compared on."""
    return min(case.repeats, case.previous_repeats or case.repeats)


def _reruns(case: CaseResult) -> list[CaseResult]:
    size = rerun_size(case)
    reruns = groupby(case.reruns, lambda attempt: (attempt.repeat - case.repeats - 1) // size)
    return [replace(case, repeats=size, attempts=tuple(each)) for _, each in reruns]


def rerun_results(case: CaseResult) -> list[bool | None]:
    return [case_passed(rerun, is_quality) for rerun in _reruns(case)]


def lost_reruns(case: CaseResult) -> int:
    """Those that an outage left without an answer or a grade. They say nothing against the case."""
    return sum(case_passed(rerun, is_quality) is None and lacks_result(rerun) for rerun in _reruns(case))


def is_cleared(case: CaseResult) -> bool:
    return case_passed(case, is_gate) is not False and True in rerun_results(case)


def lacks_reruns(case: CaseResult, cleared: int) -> bool:
    """So many were lost that they show neither that it is flaky nor that it is broken."""
    lost = lost_reruns(case)
    return bool(lost) and not is_cleared(case) and len(_reruns(case)) - lost < rerun_limit(cleared)


def rerun_limit(cleared: int) -> int:
    """How many reruns a case must fail. Each case that has been cleared shows more noise, and so raises it.

    If any chance of passing is as likely as another, a case that passed once and failed once goes on to fail k times
    with a probability of 6 / (k + 2)(k + 3).
    """
    return next(k for k in count(1) if (cleared + 1) * 6 / ((k + 2) * (k + 3)) <= RISK)
