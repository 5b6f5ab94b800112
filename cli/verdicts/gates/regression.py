"""Did a change make the skill worse? A fall is a tripwire that calls for more trials, not yet a verdict."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cli.statistics import TOLERANCE, Z95, Difference, difference
from cli.verdicts.gates.samples import Conclusion, Pairs, Round, Sample, never_varied, score_difference
from cli.verdicts.rule import SINGLE_LOOK_Z, Rule

BROKEN_FALL = 0.5
TRIALS_AN_ARM_TO_SEE_A_PASS = 20

# Chosen by simulation. A change passes early only once a fall this far past the limit is unlikely.
LARGE_FALL = 0.2
CLEARING_Z = {"pass rate": 1.0, "delta": 1.9}
BROKEN_Z, MAYBE_BROKEN_Z = 2.4, 1.3  # For one case. They grow with the number of cases.
SCORE_NOISE = 0.25
STRIKING_FALL = 0.75  # Such a case runs alone first, since it is likely to decide the verdict.

_BLIND = Conclusion(
    "undecided",
    "every case always fails, at the base too, so no fall could show; fix the cases in a change of their own",
)


class _Suspect(NamedTuple):
    """A case that may be broken."""

    place: int
    trials: int
    measure: str
    change: Difference


def look(pairs: Pairs, rounds: int, rule: Rule, baselines: Pairs = (), names: Sequence[str] = ()) -> Conclusion | Round:
    """`pairs` hold the change and its base. `baselines` hold their without-arms, where those differ."""
    full = rounds if rule.fixed else min(change.scores.n for change, _ in pairs)
    behind = [place for place, (change, _) in enumerate(pairs) if change.scores.n <= full]
    if full < max(rule.trials, rule.first_look):
        return behind
    suspects = [found for place, pair in enumerate(pairs) if (found := _suspect(place, *pair))]
    if broken := _beyond_chance(suspects, rule.stricter(BROKEN_Z, len(pairs))):
        return Conclusion("worse", f"the change breaks {_falls(broken, names)}")
    # Only cases that fell get further trials. Counting those here would thin out the falls, and keep the rises.
    whole = _whole_suite(_first(pairs, full), full, rule, _first(baselines, full))
    if whole and whole.effect in ("worse", "undecided"):
        return whole
    most = 0 if rule.fixed else max(rule.max_trials, rule.confirming_trials)
    unsettled = [each for each in suspects if each.trials < most]
    if striking := [each.place for each in unsettled if each.trials > 1 and -each.change.mean >= STRIKING_FALL]:
        return striking
    if whole is None:
        return behind
    if unsettled:
        return [each.place for each in unsettled]
    if likely := _beyond_chance(suspects, rule.stricter(MAYBE_BROKEN_Z, len(pairs))):
        return Conclusion("undecided", f"the change may break {_falls(likely, names)}", "more trials would decide it")
    return whole


def _first(pairs: Pairs, count: int) -> Pairs:
    return [(change.first(count), base.first(count)) for change, base in pairs]


def _suspect(place: int, change: Sample, base: Sample) -> _Suspect | None:
    trials = base.scores.n
    best_base = (base.scores.mean * trials + 1) / (trials + 1)  # Or one unlucky trial of the base would hide it.
    doubt = SCORE_NOISE / math.sqrt(trials) if trials > 1 else 0.0  # Or one lucky trial of the change would.
    measures = []
    if base.passes.mean - change.passes.mean > BROKEN_FALL + TOLERANCE:
        measures.append(_Suspect(place, trials, "pass rate", difference([(change.passes, base.passes)])))
    if max(best_base, base.scores.mean + doubt) - change.scores.mean >= BROKEN_FALL - TOLERANCE:
        measures.append(_Suspect(place, trials, "mean score", difference([(change.scores, base.scores)])))
    return min(measures, key=lambda each: (not _fell_outright(each), each.change.z), default=None)


def _fell_outright(suspect: _Suspect) -> bool:
    return -suspect.change.mean >= BROKEN_FALL - TOLERANCE


def _beyond_chance(suspects: Sequence[_Suspect], z: float) -> list[_Suspect]:
    return [each for each in suspects if _fell_outright(each) and -each.change.z >= z - TOLERANCE]


def _falls(suspects: Sequence[_Suspect], names: Sequence[str]) -> str:
    worst = min(suspects, key=lambda each: each.change.mean)
    others = f", and {len(suspects) - 1} more fell by half or more" if len(suspects) > 1 else ""
    return (
        f"the case {names[worst.place] if names else worst.place + 1}: its {worst.measure} fell by "
        f"{-worst.change.mean:.2f} against the base, in {worst.trials} trials of each{others}"
    )


def _whole_suite(pairs: Pairs, rounds: int, rule: Rule, baselines: Pairs) -> Conclusion | None:
    last = rounds >= rule.max_trials
    if all(_always_fails(change, base) for change, base in pairs):  # As when CI lacks a library that the checks need.
        return _BLIND if last or rounds * len(pairs) >= TRIALS_AN_ARM_TO_SEE_A_PASS else None
    changes, limit = _changes(pairs, baselines), rule.max_regression
    name, worst = min(changes, key=lambda named: named[1].mean)
    fall = -worst.mean
    if fall > limit + TOLERANCE:
        reason = f"the {name} fell by {fall:.2f} against the base, more than max_regression ({limit:g})"
        topped_up = last and rule.max_trials > rule.trials
        if topped_up or -worst.z >= rule.boundary(rounds) - TOLERANCE:
            return Conclusion("worse", reason)
        more = max(1, math.ceil(rounds * ((SINGLE_LOOK_Z * worst.cautious_se / fall) ** 2 - 1)))
        advice = f"about {more} more trials of each case would decide it"
        return Conclusion("undecided", f"{reason}, but chance could explain it", advice) if last else None
    if not last and any(CLEARING_Z[what] * c.cautious_se - c.mean >= limit + LARGE_FALL for what, c in changes):
        return None
    for what, change in changes:
        if fall <= TOLERANCE and change.z >= rule.boundary(rule.max_trials) - TOLERANCE:
            return Conclusion("better", f"an improvement: the {what} rose by {change.mean:.2f} against the base")
    possible = min(1.0, max(0.0, fall + Z95 * worst.cautious_se))
    return Conclusion(
        "neither",
        f"no regression: the {name} changed by {worst.mean:+.2f} against the base; "
        f"a fall of up to {possible:.2f} remains possible",
    )


def _always_fails(change: Sample, base: Sample) -> bool:
    return not change.passes.mean and not base.passes.mean and never_varied(change, base)


def _changes(pairs: Pairs, baselines: Pairs) -> Sequence[tuple[str, Difference]]:
    passes = difference([(change.passes, base.passes) for change, base in pairs])
    if not baselines:  # Both deltas are against the same without-arm, which cancels.
        return ("pass rate", passes), ("delta", score_difference(pairs))
    both = score_difference([*pairs, *((base, change) for change, base in baselines)])
    delta = Difference(2 * both.mean, both.se and 2 * both.se, 2 * both.cautious_se, both.z)
    return ("pass rate", passes), ("delta", delta)
