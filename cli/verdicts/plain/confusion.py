"""Where the expected answers are a few labels: what was taken for what."""

from collections import Counter
from collections.abc import Sequence

from cli.verdicts.plain.figures import rate
from protocol.reports.suites import CaseResult, Confusion, LabelFigures

MOST_LABELS = 20
LONGEST_LABEL = 60


def confusion(cases: Sequence[CaseResult]) -> Confusion | None:
    """Of each case's first answer, so that N counts cases. The hard gates get one only if there is nothing else."""
    return _of_bucket(cases, gate=False) or _of_bucket(cases, gate=True)


def _of_bucket(cases: Sequence[CaseResult], *, gate: bool) -> Confusion | None:
    asked = []
    for case in cases:
        places = [n for n, check in enumerate(case.checks) if check.label and check.gate == gate]
        if len(places) == 1:
            asked.append((case, places[0], case.checks[places[0]].label or ""))
    spellings = {label.casefold(): label for _, _, label in reversed(asked)}
    if len({label for _, _, label in asked}) > len(spellings) and not all(c.checks[n].any_case for c, n, _ in asked):
        spellings = {label: label for _, _, label in asked}  # Letter case tells them apart.
    labels = sorted(spellings.values())
    are_short = all(len(label) <= LONGEST_LABEL and "\n" not in label for label in labels)
    if not (2 <= len(labels) <= MOST_LABELS and are_short and len(asked) >= 1.5 * len(labels)):
        return None
    answers = []
    for case, place, label in asked:
        if case.attempts and case.attempts[0].outcome != "error":
            expected = label if label in labels else spellings[label.casefold()]
            answers.append((case, expected, _given(case, place, expected, labels)))
    counts = Counter((expected, given) for _, expected, given in answers)
    rows = (
        LabelFigures(
            label=label,
            given=tuple(counts[label, given] for given in labels),
            other=counts[label, None],
            precision=rate([(case, expected == label) for case, expected, given in answers if given == label]),
            recall=rate([(case, given == label) for case, expected, given in answers if expected == label]),
        )
        for label in labels
    )
    return Confusion(bucket="gates" if gate else "quality", labels=tuple(rows)) if answers else None


def _given(case: CaseResult, place: int, expected: str, labels: Sequence[str]) -> str | None:
    """The label that the check would have passed this answer for. None if there is none, or more than one."""
    attempt, check = case.attempts[0], case.checks[place]
    if attempt.outcome != "answered":
        return None
    if attempt.grades[place].passed:
        return expected
    fold = str.casefold if check.any_case else str
    output = fold(attempt.output.strip())
    found = [
        label for label in labels if (fold(label) in output if check.type == "contains" else fold(label) == output)
    ]
    return found[0] if len(found) == 1 and found[0] != expected else None
