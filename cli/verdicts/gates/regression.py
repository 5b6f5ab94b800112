"""Did a change make the skill worse?

Where the change scores full marks, its base cannot have done better. So the change runs first, and the base only where
that fell short. Such trials can clear a change. To fail it for a fall of the whole suite takes complete rounds of both.
"""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from cli.statistics import TOLERANCE, Z95, Difference, Moments, difference
from cli.verdicts.gates import breaks
from cli.verdicts.gates.breaks import Suspect
from cli.verdicts.gates.samples import (
    CONTROL,
    TESTED,
    Conclusion,
    Observation,
    Pairs,
    Round,
    in_both_arms,
    score_difference,
)
from cli.verdicts.gates.weights import LARGE_FALL, Count, odds_of_harm
from cli.verdicts.rule import SINGLE_LOOK_Z, Rule
from protocol.reports import Effect
from protocol.reports.skills import Fall

TRIALS_AN_ARM_TO_SEE_A_PASS = 20
IDLE_SCORE = 0.5

# Chosen by simulation.
CLEARING_ODDS, CLEARING_ODDS_OF_A_FEW, FEW_CASES = 0.16, 0.03, 3
CLEARING_ODDS_OF_THE_PASS_RATE = 50.0
UNDER_A_JUDGE = 0.4  # Its mistakes make a fall look smaller, so the odds must be lower by this factor.
ALARMING_ODDS = 3.0  # From here on, the rounds are completed.
MOSTLY, MANY_CASES = 0.75, 8
BROAD_SHARE = 0.4  # With so many cases under suspicion, the whole suite is tested first.
CLEARING_Z = {"mean score": 1.9, "pass rate": 1.0}
PRIOR_SPREAD = 0.5  # Scores are taken to vary as a coin's do, until about two trials have shown otherwise.
MOST_WORTH = 5.0
RUNS_A_CASE_TO_DOUBT_EACH_VOTE = 3

_BLIND = Conclusion(
    "undecided",
    "every case always fails, at the base too, so no fall could show; fix the cases in a change of their own",
)


class Named(NamedTuple):
    case: str
    checks: Sequence[str] = ()


def first_round(cases: int, rule: Rule) -> Round:
    return in_both_arms(range(cases)) if rule.fixed else [(place, TESTED) for place in range(cases)]


def look(
    pairs: Pairs, rounds: int, rule: Rule, names: Sequence[Named] = (), affordable_runs: float = math.inf
) -> Conclusion | Round:
    """`pairs` hold the change and its base."""
    if rule.fixed and rounds < rule.trials:
        return in_both_arms(range(len(pairs)))
    if not rule.fixed and (short := [place for place, (now, _) in enumerate(pairs) if now.scores.n < rule.trials]):
        return [(place, TESTED) for place in short]
    is_rich = affordable_runs >= RUNS_A_CASE_TO_DOUBT_EACH_VOTE * len(pairs)
    firsts = [change.observations[0] for change, _ in pairs]
    mostly_passes = fmean(seen.score for seen in firsts) >= MOSTLY
    is_common = not mostly_passes and len(pairs) >= MANY_CASES
    suspects = [
        suspect
        for place, pair in enumerate(pairs)
        for suspect in breaks.suspects_in(place, *pair, doubts_each_vote=is_rich, is_common=is_common)
    ]
    if broken := [each for each in suspects if breaks.is_broken(each, rule.comparisons * _raised(each.what, firsts))]:
        return _broken("worse", "breaks", broken, names)
    whole = _whole_suite(pairs, rule)
    if isinstance(whole, Conclusion) and whole.effect in ("worse", "undecided"):
        return whole
    if unsettled := [s for s in suspects if not rule.fixed and max(s.change.n, s.base.n) < rule.most_rounds]:
        is_broad = len({each.place for each in breaks.striking(unsettled)}) > max(3, BROAD_SHARE * len(pairs))
        if isinstance(whole, Conclusion) or not is_broad:
            return breaks.next_trials(unsettled, mostly_passes=mostly_passes)
    if not isinstance(whole, Conclusion):
        return whole
    if likely := [each for each in suspects if breaks.is_broken(each._replace(proof=5 * each.proof), 1)]:
        return _broken("undecided", "may break", likely, names)._replace(advice="more trials would decide it")
    if not is_rich and any(len(seen.judged) > 1 and any(seen.judged) for now, _ in pairs for seen in now.observations):
        thin = (
            "Under this cap one good trial cleared a case, so a broken check that the judge passed by mistake is missed"
        )
        return whole._replace(reason=f"{whole.reason}. {thin}")
    return whole


def _raised(what: str, firsts: Sequence[Observation]) -> int:
    """How many suspects of one kind the first round raised. Checks that all failed may have done so together."""
    if what == "mean score":
        return sum(seen.score <= 1 - breaks.BROKEN_FALL for seen in firsts)
    return sum(max(not seen.passed, sum(mark < 1 for mark in seen.checks) if seen.score else 0) for seen in firsts)


def _broken(effect: Effect, verb: str, suspects: Sequence[Suspect], names: Sequence[Named]) -> Conclusion:
    worst = max(suspects, key=lambda each: (each.what == "mean score", each.fall, each.check is not None))
    case, checks = names[worst.place] if names else Named(str(worst.place + 1))
    what, now, then = worst.what, worst.change, worst.base
    if worst.check is not None:
        what = f'check "{checks[worst.check]}"' if worst.check < len(checks) else f"check {worst.check + 1}"
    more = len({each.place for each in suspects}) - 1
    reason = (
        f"the change {verb} the case {case}: its {what} fell by {worst.fall:.2f} against the base, in {now.n:g} trials "
        f"of the change and {then.n:g} of the base" + (f", and {more} more fell by half or more" if more else "")
    )
    ours, theirs = (Moments(round(arm.n), arm.mean, arm.n * arm.mean * (1 - arm.mean)) for arm in (now, then))
    fall = Fall(case=case, what=what, now=now.mean, before=then.mean, interval=difference([(ours, theirs)]).interval())
    return Conclusion(effect, reason, fall=fall)


def _whole_suite(pairs: Pairs, rule: Rule) -> Conclusion | Round:
    paired = [breaks.side_by_side(*pair) for pair in pairs]
    full = min(arm.scores.n for pair in paired for arm in pair)
    if rule.fixed:
        full = max(1, *(arm.scores.n for pair in paired for arm in pair)) if full else 0
    # Only cases that fell get further trials. Counting those here would thin out the falls, and keep the rises.
    rounds = [(change.first(full), base.first(full)) for change, base in paired]
    if full >= max(1, rule.first_look) and (found := _by_complete_rounds(rounds, full, rule)):
        return found
    behind = [
        (place, side) for place, pair in enumerate(paired) for side, arm in enumerate(pair) if arm.scores.n <= full
    ]
    if rule.fixed:
        return _no_regression(pairs) if full else Conclusion("undecided", "the two versions did not run side by side")
    if _is_blind(pairs):
        return behind
    odds = odds_of_harm(_counts(pairs, "mean score"))
    is_all_or_nothing = _worth([arm.scores for pair in pairs for arm in pair]) < 2
    bar = CLEARING_ODDS_OF_A_FEW if len(pairs) <= FEW_CASES and is_all_or_nothing else CLEARING_ODDS
    bar *= UNDER_A_JUDGE if any(any(now.observations[0].judged) for now, _ in pairs) else 1
    if odds <= bar and odds_of_harm(_counts(pairs, "pass rate")) <= CLEARING_ODDS_OF_THE_PASS_RATE:
        return _no_regression(pairs)
    if odds >= ALARMING_ODDS:
        return behind
    return _most_telling(pairs, rule) or behind


def _most_telling(pairs: Pairs, rule: Rule) -> Round:
    """The base where the change fell short, or else the change again where it has run least."""
    if unmatched := [place for place, (now, then) in enumerate(pairs) if now.passes.mean < 1 and not then.scores.n]:
        return [(place, CONTROL) for place in unmatched]
    # A case that both versions fail has no room to fall.
    hopeful = [place for place, pair in enumerate(pairs) if any(arm.scores.mean for arm in pair)]
    wanted = [(float(pairs[place][TESTED].scores.n), place, TESTED) for place in hopeful]
    wanted += [
        (pairs[place][CONTROL].scores.n + 0.5, place, CONTROL)
        for place in hopeful
        if pairs[place][TESTED].scores.mean < 1
    ]
    soonest = sorted(each for each in wanted if each[0] < rule.max_trials)[: max(2, len(pairs) // 3)]
    return [(place, side) for _, place, side in soonest]


def _counts(pairs: Pairs, what: str) -> list[tuple[Count, Count]]:
    arms: list[Moments] = [arm.scores if what == "mean score" else arm.passes for pair in pairs for arm in pair]
    worth = _worth(arms)
    counts = [Count(round(worth * arm.n * arm.mean, 6), worth * arm.n) for arm in arms]
    return list(zip(counts[::2], counts[1::2], strict=True))


def _worth(arms: Sequence[Moments]) -> float:
    """A score that varies less than a coin does is worth more than one toss."""
    as_coins = sum(arm.n * arm.mean * (1 - arm.mean) for arm in arms if arm.n > 1)
    return min(MOST_WORTH, round((PRIOR_SPREAD + as_coins) / (PRIOR_SPREAD + sum(arm.squares for arm in arms)), 1))


def _no_regression(pairs: Pairs) -> Conclusion:
    score, rerun = fmean(change.scores.mean for change, _ in pairs), sum(bool(base.scores.n) for _, base in pairs)
    where = f"the base ran in {rerun} of {len(pairs)} cases" if rerun else "the base did not need to run"
    cleared = f"No case broke, and a fall of {LARGE_FALL:g} is unlikely"
    return Conclusion("neither", f"no regression: the change scores {score:.2f}, and {where}. {cleared}")


def _by_complete_rounds(pairs: Pairs, rounds: int, rule: Rule) -> Conclusion | None:
    last = rounds >= rule.max_trials
    if _is_blind(pairs):  # As when CI lacks a library.
        return _BLIND if last or rounds * len(pairs) >= TRIALS_AN_ARM_TO_SEE_A_PASS else None
    pass_rate, limit = difference([(now.passes, then.passes) for now, then in pairs]), rule.max_regression
    changes = {"pass rate": pass_rate, "mean score": score_difference(pairs)}
    name, worst = min(changes.items(), key=lambda named: named[1].mean)
    fall = -worst.mean
    for what, change in sorted(changes.items(), key=lambda named: named[1].mean):
        is_sure = (last and rule.max_trials > rule.trials) or -change.z >= rule.boundary(rounds) - TOLERANCE
        if -change.mean > limit + TOLERANCE and is_sure:
            return Conclusion("worse", _fell(what, change, limit))
    if fall > limit + TOLERANCE:
        more = max(1, math.ceil(rounds * ((SINGLE_LOOK_Z * worst.cautious_se / fall) ** 2 - 1)))
        advice = f"about {more} more trials of each case would decide it"
        if last:
            return Conclusion("undecided", f"{_fell(name, worst, limit)}, but chance could explain it", advice)
        return None
    if not last and any(CLEARING_Z[what] * c.cautious_se - c.mean >= LARGE_FALL for what, c in changes.items()):
        return None
    for what, change in changes.items():
        if fall <= TOLERANCE and change.z >= rule.boundary(rule.max_trials) - TOLERANCE:
            return Conclusion("better", f"an improvement: the {what} rose by {change.mean:.2f} against the base")
    possible = min(1.0, max(0.0, fall + Z95 * worst.cautious_se))
    return Conclusion(
        "neither",
        f"no regression: the {name} changed by {worst.mean:+.2f} against the base; "
        f"a fall of up to {possible:.2f} remains possible",
    )


def _is_blind(pairs: Pairs) -> bool:
    """No trial passes, and each case's score is low and never varies, as if only an idle agent's checks passed."""
    arms = (arm for pair in pairs for arm in pair)
    return not any(arm.passes.mean or arm.scores.mean > IDLE_SCORE or arm.scores.squares > TOLERANCE for arm in arms)


def _fell(what: str, change: Difference, limit: float) -> str:
    return f"the {what} fell by {-change.mean:.2f} against the base, more than max_regression ({limit:g})"
