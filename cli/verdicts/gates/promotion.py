"""Does the skill earn its place? Either it lifts the score, or it keeps the score and saves spend."""

import math
from statistics import fmean

from cli.statistics import TOLERANCE, Z95, Difference
from cli.verdicts.gates.samples import (
    METRICS,
    Conclusion,
    Pairs,
    Round,
    Saving,
    in_both_arms,
    never_varied,
    saving,
    score_difference,
)
from cli.verdicts.rule import HIGHEST_Z, SINGLE_LOOK_Z, Rule

MIN_SAVING = 0.20
MAX_LOSS_FOR_SAVING = 0.05
MIN_SHARE_OF_SCORE = 0.8  # Near the floor, a loss of 0.05 could be most of the score.

# Chosen by simulation, with the boundary in rule.py.
# A pass by saving rules out a loss of `min_delta`. Such a loss can be a rare outright failure that no trial has shown
# yet, so the scores are taken to vary by at least this much.
LOSS_Z, LEAST_LOSS_VARIANCE = 2.35, 0.08
# A route is given up once an effect that the whole test would find, so many of its standard errors, is ruled out.
FINDABLE_LIFT, LIFT_FUTILITY_Z, FUTILITY_Z_FOR_EACH_SE = 5.1, 1.8, 3.0
FINDABLE_SAVING, SAVING_FUTILITY_Z = 5.7, 1.0
QUALITY_FUTILITY_Z = 2.2
# Or once a lift is unlikely that is far enough above `min_delta` to meet it reliably.
CLEAR_LIFT, CLEAR_LIFT_Z = 1.6, 1.3
# Resting a case sooner hides its rare falls, and so flatters a skill that helps in one case and harms the rest.
TRIALS_BEFORE_RESTING, RESTING_ROUNDS = 6, 3
SAMPLE_STAKES, SAMPLE_WINNINGS, SAMPLE_FUTILITY_Z = (0.5, 0.95), 25, 1.65


def look(pairs: Pairs, rounds: int, rule: Rule, affordable_rounds: float = math.inf) -> Conclusion | Round:
    return decide(pairs, rounds, rule, affordable_rounds) or next_round(pairs, rounds, rule)


def next_round(pairs: Pairs, rounds: int, rule: Rule) -> Round:
    """A case whose trials have all been equal says little, so it runs only in every third round."""
    if rounds < max(TRIALS_BEFORE_RESTING, rule.trials) or (rounds + 1) % RESTING_ROUNDS == 0:
        return in_both_arms(range(len(pairs)))
    return in_both_arms([place for place, pair in enumerate(pairs) if not never_varied(*pair)] or range(len(pairs)))


def decide(pairs: Pairs, rounds: int, rule: Rule, affordable_rounds: float) -> Conclusion | None:
    """The conclusion after this many complete rounds, or None to go on."""
    if rounds < rule.first_look:
        return None
    lift = score_difference(pairs)
    savings = [found for metric in METRICS if (found := saving(pairs, metric))]
    saving_z = rule.stricter(HIGHEST_Z) - TOLERANCE
    proven = [s for s in savings if s.share >= MIN_SAVING - TOLERANCE and s.logs.z >= saving_z]
    if rounds >= rule.trials:
        boundary = rule.boundary(rounds, lift.cautious_se) - TOLERANCE
        if _meets_the_bar(lift, rule) and lift.z >= boundary:
            return _lifted(lift)
        if proven and _quality_held(pairs, lift, rule):
            loss = max(0.0, Z95 * lift.cautious_se - lift.mean)
            return Conclusion(
                "better",
                f"the skill keeps the score ({lift.mean:+.2f}) and cuts {proven[0].metric} by {proven[0].share:.0%}; "
                f"a loss of up to {loss:.2f} in the score remains possible",
            )
    last = rounds >= rule.max_trials
    hopeful = [found for found in savings if _saving_has_prospect(pairs, found, lift, rule.progress(rounds))]
    if last:
        hopeful = [found for found in hopeful if found.share >= MIN_SAVING - TOLERANCE]
    if not lift_has_prospect(lift, rounds, rule):
        if not hopeful:
            return _no_lift(pairs, lift, savings)
        needed = _rounds_to_rule_out_a_loss(pairs, lift, rounds, rule)
        if proven and needed > min(rule.max_trials, affordable_rounds):
            return _unproven_saving(lift, proven[0], rounds, needed, rule)
    return _undecided(pairs, lift, hopeful, rounds, rule) if last else None


def decide_on_a_sample(pairs: Pairs, rule: Rule) -> Conclusion | None:
    """From one pair of trials in each of some cases that were drawn at random.

    The cases that were left out may hold a few large falls. So the evidence is what a bet on each gap has won, which
    chance cannot make large however the gaps are spread, and however often it is looked at.
    """
    lift, gaps = score_difference(pairs), [tested.scores.mean - control.scores.mean for tested, control in pairs]
    winnings = fmean(math.prod(1 + stake * gap for gap in gaps) for stake in SAMPLE_STAKES)
    if _meets_the_bar(lift, rule) and winnings >= SAMPLE_WINNINGS:
        return _lifted(lift)
    if lift.mean < rule.min_delta and lift.mean + SAMPLE_FUTILITY_Z * lift.cautious_se < 2 * rule.min_delta:
        return _no_lift(pairs, lift, [])
    return None


def _meets_the_bar(lift: Difference, rule: Rule) -> bool:
    return lift.se is not None and lift.mean >= max(rule.min_delta, 2 * lift.se) - TOLERANCE


def _ever_passes(pairs: Pairs) -> bool:
    return any(tested.passes.mean > 0 for tested, _ in pairs)


def _quality_held(pairs: Pairs, lift: Difference, rule: Rule) -> bool:
    with_skill, without = (sum(pair[side].scores.mean for pair in pairs) for side in (0, 1))
    return (
        _ever_passes(pairs)
        and with_skill >= MIN_SHARE_OF_SCORE * without
        and lift.mean >= -MAX_LOSS_FOR_SAVING - TOLERANCE
        and lift.mean - LOSS_Z * max(lift.cautious_se, _least_se(pairs)) >= -rule.min_delta
    )


def _least_se(pairs: Pairs) -> float:
    return math.sqrt(sum(LEAST_LOSS_VARIANCE / tested.scores.n for tested, _ in pairs)) / len(pairs)


def _rounds_to_rule_out_a_loss(pairs: Pairs, lift: Difference, rounds: int, rule: Rule) -> int:
    """If nothing is lost. The part of the variance that is only caution fades faster than the part that was seen."""
    allowed = ((max(rule.min_delta, 0.01) + max(0.0, lift.mean)) / LOSS_Z) ** 2
    seen = min(lift.se or 0.0, lift.cautious_se) ** 2
    growth = (seen + math.sqrt(seen**2 + 4 * allowed * (lift.cautious_se**2 - seen))) / (2 * allowed)
    return max(rounds + 1, math.ceil(rounds * max(growth, _least_se(pairs) ** 2 / allowed)))


def _unproven_saving(lift: Difference, found: Saving, rounds: int, needed: int, rule: Rule) -> Conclusion:
    reason = (
        f"the skill cuts {found.metric} by {found.share:.0%} and changes the mean score by {lift.mean:+.2f}, "
        f"but a loss of {rule.min_delta:g} is not ruled out"
    )
    option = f" (--max-trials {needed})" if needed > rule.max_trials else ""
    advice = f"a proof would take about {needed - rounds} more trials of each case and arm{option}"
    return Conclusion("undecided", reason, advice, needed - rounds)


def lift_has_prospect(lift: Difference, rounds: int, rule: Rule) -> bool:
    if lift.mean >= rule.min_delta - TOLERANCE:
        return True
    if rounds >= rule.max_trials and lift.se is not None and lift.mean + 2 * lift.se < rule.min_delta:
        return False
    se = lift.cautious_se
    findable = FINDABLE_LIFT * se * math.sqrt(rule.progress(rounds))
    return (
        lift.mean + (LIFT_FUTILITY_Z + FUTILITY_Z_FOR_EACH_SE * se) * se >= findable
        and lift.mean + CLEAR_LIFT_Z * se >= CLEAR_LIFT * rule.min_delta
    )


def _saving_has_prospect(pairs: Pairs, found: Saving, lift: Difference, progress: float) -> bool:
    se = found.logs.cautious_se
    findable = max(-math.log(1 - MIN_SAVING), FINDABLE_SAVING * se * math.sqrt(progress))
    return (
        _ever_passes(pairs)
        and lift.mean + QUALITY_FUTILITY_Z * lift.cautious_se >= 0
        and (found.logs.mean + SAVING_FUTILITY_Z * se >= findable or found.share >= MIN_SAVING + se)
    )


def _lifted(lift: Difference) -> Conclusion:
    return Conclusion("better", f"the skill raises the mean score by {lift.mean:.2f}, more than chance explains")


def _no_lift(pairs: Pairs, lift: Difference, savings: list[Saving]) -> Conclusion:
    ceiling = min(1.0, lift.mean + Z95 * lift.cautious_se)
    if ceiling < 0:
        return Conclusion("worse", f"the skill lowers the mean score by {-lift.mean:.2f}; any lift is ruled out")
    reason = f"the skill changes the mean score by {lift.mean:+.2f}; a lift above {ceiling:.2f} is ruled out"
    if cheaper := next((found for found in savings if found.share >= MIN_SAVING), None):
        why = "the score may have fallen" if lift.mean < 0 else "that is within chance"
        why = why if _ever_passes(pairs) else "no trial with it passed"
        reason += f". It cuts {cheaper.metric} by {cheaper.share:.0%}, but {why}"
    return Conclusion("neither", reason)


def _undecided(pairs: Pairs, lift: Difference, hopeful: list[Saving], rounds: int, rule: Rule) -> Conclusion:
    """Says how many rounds would settle it if the estimates held. Standard errors shrink with their square root."""
    reason = f"the skill changes the mean score by {lift.mean:+.2f}, which chance could explain"
    if lift.mean >= rule.min_delta - TOLERANCE:
        growth = (HIGHEST_Z / max(lift.z, 0.1)) ** 2
    elif hopeful and lift.mean >= -MAX_LOSS_FOR_SAVING:
        best = hopeful[0]
        reason = f"the skill cuts {best.metric} by {best.share:.0%}, but the evidence is too thin to rely on"
        growth = max(
            (HIGHEST_Z / max(best.logs.z, 0.1)) ** 2, _rounds_to_rule_out_a_loss(pairs, lift, rounds, rule) / rounds
        )
    else:
        growth = (SINGLE_LOOK_Z * lift.cautious_se / max(rule.min_delta - lift.mean, 0.05)) ** 2
    more = max(1, math.ceil(rounds * (growth - 1)))
    advice = f"about {more} more trials of each case and arm would decide it (--max-trials {rounds + more})"
    return Conclusion("undecided", reason, advice, more)
