"""Has a change broken one case, or one of its checks: from nearly always to nearly never?

Each suspect is a sequential test. It is cleared once its trials are far likelier with nothing changed, and is broken
once they are far likelier with a break than with any one rate for both versions.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cli.statistics import TOLERANCE
from cli.verdicts.gates.samples import CONTROL, TESTED, Observation, Round, Sample
from cli.verdicts.gates.weights import Count, best_unchanged, likelihood, unchanged

BROKEN_FALL = 0.5

# Chosen by simulation. The rates of the change and of the base under a break.
_BROKEN_CASE, _BROKEN_CHECK, _BROKEN_BUT_MISJUDGED = (0.02, 0.95), (0.0, 0.97), (0.1, 0.88)
CLEARED, STRIKING, VERY_STRIKING = 0.05, 3.0, 15.0  # Of the odds.
CLEARED_IF_COMMON = 0.16
BROKEN = 38.0  # For one suspect. It grows with their number.


class Suspect(NamedTuple):
    place: int
    what: str  # "mean score", "pass rate", or a check.
    check: int | None
    change: Count
    base: Count
    odds: float  # For a break, against nothing having changed.
    proof: float  # The same against the rate that fits best, from the trials that ran side by side.

    @property
    def fall(self) -> float:
        return self.base.mean - self.change.mean


def suspects_in(
    place: int, change: Sample, base: Sample, *, doubts_each_vote: bool, is_common: bool
) -> Iterator[Suspect]:
    """A judge passes some broken checks by mistake. Without `doubts_each_vote`, that counts only for a lone check.

    Where failing a case `is_common`, one failure of the base explains one of the change. Otherwise it takes two.
    """
    judged = next((seen.judged for seen in (*change.observations, *base.observations) if seen.judged), ())
    if change.passes.mean == change.scores.mean == 1 and (change.scores.n > 2 or not any(judged)):
        return
    marks = max(len(seen.checks) for seen in (*change.observations, *base.observations))
    questions: list[tuple[str, int | None, bool]] = [("mean score", None, judged == (True,))]
    if any(seen.score != seen.passed for seen in change.observations):
        questions += [("pass rate", None, False)]
    if marks > 1:
        questions += [("check", n, doubts_each_vote and bool(judged) and judged[n]) for n in range(marks)]
    for what, check, is_judged in questions:
        now, then = (_count(arm.observations, what, check) for arm in (change, base))
        if now.mean > 1 - BROKEN_FALL + TOLERANCE and not is_judged:
            continue
        rates = _BROKEN_BUT_MISJUDGED if is_judged else _BROKEN_CASE if what == "mean score" else _BROKEN_CHECK
        odds = _if_broken(now, then, rates) / unchanged(now + then)
        if odds > (CLEARED_IF_COMMON if is_common and not is_judged else CLEARED):
            paired = [_count(arm.observations, what, check) for arm in side_by_side(change, base)]
            proof = _if_broken(paired[0], paired[1], rates) / best_unchanged(paired[0] + paired[1])
            yield Suspect(place, what, check, now, then, odds, proof)


def is_broken(suspect: Suspect, suspected: int) -> bool:
    """`suspected` is how many questions of its kind the first round raised."""
    return suspect.fall >= BROKEN_FALL - TOLERANCE and suspect.proof >= BROKEN * max(1, suspected, suspected**2 / 10)


def next_trials(suspects: Sequence[Suspect], *, mostly_passes: bool) -> Round:
    """One for each case. The striking ones run alone, since they are likely to decide the verdict."""
    likeliest = max(suspects, key=lambda each: each.odds)
    if likeliest.odds >= VERY_STRIKING and likeliest.base.n:
        return [(likeliest.place, TESTED), (likeliest.place, CONTROL)]
    chosen = (
        striking(suspects) or [each for each in suspects if mostly_passes and each.what == "mean score"] or suspects
    )
    by_case = {each.place: each for each in sorted(chosen, key=lambda each: each.odds)}
    return [
        (place, CONTROL if _base_tells_more(each, mostly_passes) else TESTED) for place, each in sorted(by_case.items())
    ]


def striking(suspects: Sequence[Suspect]) -> list[Suspect]:
    return [each for each in suspects if each.base.n and each.odds >= STRIKING]


def side_by_side(change: Sample, base: Sample) -> tuple[Sample, Sample]:
    """The trials of the suite runs in which both versions ran. Only those may make a fail."""
    ours, theirs = ({seen.origin for seen in arm.observations} for arm in (change, base))
    if ours == theirs:
        return change, base
    now, then = (Sample.of(seen for seen in arm.observations if seen.origin in ours & theirs) for arm in (change, base))
    return now, then


def _base_tells_more(suspect: Suspect, mostly_passes: bool) -> bool:
    """Passes of the change clear it, and so do failures of the base. Whichever is likelier is tried first."""
    if suspect.change.mean > 0.3 or (suspect.change.n == 1 and mostly_passes):
        return False
    return suspect.base.n < suspect.change.n or suspect.base.mean < 1 - BROKEN_FALL


def _count(observations: Sequence[Observation], what: str, check: int | None) -> Count:
    if check is not None:  # A trial that was cut short has no marks, and fails them all.
        points = sum(seen.checks[check] if seen.checks else seen.score for seen in observations)
    else:
        points = sum(seen.passed if what == "pass rate" else seen.score for seen in observations)
    return Count(points, len(observations))


def _if_broken(change: Count, base: Count, rates: tuple[float, float]) -> float:
    return math.prod(map(likelihood, (change, base), rates))
