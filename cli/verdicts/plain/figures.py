"""A run's rates, scores and slices. N always counts cases: the repeats of one are not independent."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import msgspec

from cli import statistics
from cli.verdicts.plain.case_status import case_passed, is_gate, is_quality, quality_share, results
from protocol.reports.suites import CaseResult, Check, Estimate, Gates, Quality, Rate, Slice

Decided = Sequence[tuple[CaseResult, bool]]


def in_bucket(cases: Sequence[CaseResult], *, gate: bool) -> list[tuple[CaseResult, bool]]:
    """The cases that are decided there, and whether each passed."""
    chosen = is_gate if gate else is_quality
    pairs = ((case, case_passed(case, chosen)) for case in cases if any(map(chosen, case.checks)))
    return [(case, passed) for case, passed in pairs if passed is not None]


def group_of(case: CaseResult) -> Hashable:
    return case.group or (case.id,)


def rate(decided: Decided) -> Rate:
    passed, n = sum(passed for _, passed in decided), len(decided)
    figure = Rate(passed=passed, n=n, rate=passed / n if n else None, ci=statistics.wilson(passed, n))
    values, groups = [float(passed) for _, passed in decided], [group_of(case) for case, _ in decided]
    if len(set(groups)) == n:
        return figure
    return msgspec.structs.replace(
        figure,
        groups=len(set(groups)),
        clustered_se=statistics.clustered_se(values, groups),
        clustered_ci=statistics.clustered_wilson(values, groups),
    )


def gates(cases: Sequence[CaseResult], decided: Decided) -> Gates:
    figure = rate(decided)
    total = sum(case.gate for case in cases)
    return Gates(passed=figure.passed, total=total, failed=figure.n - figure.passed, ci=figure.widest_ci)


def quality(decided: Decided) -> Quality:
    cases = [case for case, _ in decided]
    if not cases:
        return Quality()
    figure = _estimate(cases, [quality_share(case) for case in cases], [case.severity for case in cases])
    assert figure.value is not None and figure.ci
    return Quality(score=round(figure.value * 100, 9), n=figure.n, ci=(figure.ci[0] * 100, figure.ci[1] * 100))


def repeated(decided: Decided) -> tuple[int, Estimate, Estimate, Estimate]:
    """k, pass@1, pass@k and pass^k, where k is the fewest repeats that a case was given."""
    k = min((case.repeats for case, _ in decided), default=1)
    counted = [(case, results(case, is_quality)) for case, _ in decided]
    tallies = [(case, each.count(True), len(each) - each.count(None)) for case, each in counted]
    enough = [tally for tally in tallies if tally[2] >= k]
    cases = [case for case, _, _ in enough]
    return (
        k,
        _estimate([case for case, _, _ in tallies], [passed / n for _, passed, n in tallies]),
        _estimate(cases, [statistics.pass_at_k(passed, n, k) for _, passed, n in enough]),
        _estimate(cases, [statistics.pass_all_k(passed, n, k) for _, passed, n in enough]),
    )


def mean_score(cases: Sequence[CaseResult]) -> Estimate:
    """Of the quality bucket's scores from 1 to 5."""
    means = []
    for case in cases:
        pairs = (pair for attempt in case.attempts for pair in zip(case.checks, attempt.grades, strict=False))
        if scores := [grade.score for check, grade in pairs if grade.score is not None and not check.gate]:
            means.append(sum(scores) / len(scores))
    if not means:
        return Estimate()
    interval = statistics.clipped(statistics.mean_interval(means), 1.0, 5.0)
    return Estimate(value=sum(means) / len(means), n=len(means), ci=interval)


def slices(cases: Sequence[CaseResult], in_gates: Decided, in_quality: Decided) -> tuple[Slice, ...]:
    """Worst first. Of two equal rates, the one with more cases behind it is the surer trouble."""
    members = defaultdict[tuple[str, str, str], list[tuple[CaseResult, bool]]](list)
    for bucket, decided in (("gates", in_gates), ("quality", in_quality)):
        for case, passed in decided:
            for tag in case.tags:
                members[bucket, "tag", tag].append((case, passed))
    for case in cases:
        for gate, name in dict.fromkeys(map(_criterion, case.checks)):
            outcome = case_passed(case, lambda check: _criterion(check) == (gate, name))  # noqa: B023
            if outcome is not None:
                members["gates" if gate else "quality", "criterion", name].append((case, outcome))
    found = (
        msgspec.convert(msgspec.structs.asdict(rate(each)) | {"bucket": bucket, "kind": kind, "name": name}, Slice)
        for (bucket, kind, name), each in members.items()
    )
    return tuple(sorted(found, key=lambda part: (part.rate, -part.n, part.kind != "tag", part.name)))


def _criterion(check: Check) -> tuple[bool, str]:
    return check.gate, check.criterion


def _estimate(cases: Sequence[CaseResult], values: Sequence[float], weights: Sequence[float] = ()) -> Estimate:
    if not cases:
        return Estimate()
    weights = weights or [1.0] * len(cases)
    interval = statistics.clustered_wilson(values, [group_of(case) for case in cases], weights)
    return Estimate(value=statistics.weighted_mean(values, weights), n=len(cases), ci=interval)
