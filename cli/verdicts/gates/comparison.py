"""Is a candidate better than the control, worse, or the same?"""

from msgspec.structs import replace

from cli.statistics import TOLERANCE, Z95
from cli.verdicts.gates import promotion
from cli.verdicts.gates.samples import Conclusion, Pairs, Round, score_difference
from cli.verdicts.rule import Rule

WIDEST_SAME = 0.20  # No candidate is called the same while a larger difference is likely enough, on its own evidence.
TRIALS_AN_ARM_TO_SEE_A_PASS = 20

_BLIND = Conclusion("undecided", "every trial of both arms scored 0, so no difference could show")


def look(pairs: Pairs, rounds: int, rule: Rule) -> Conclusion | Round:
    return decide(pairs, rounds, rule) or promotion.next_round(pairs, rounds, rule)


def decide(pairs: Pairs, rounds: int, rule: Rule) -> Conclusion | None:
    """The conclusion after this many complete rounds, or None to go on."""
    if rounds < max(rule.first_look, rule.trials):
        return None
    gap, last = score_difference(pairs), rounds >= rule.max_trials
    size = abs(gap.mean)
    matters = size >= rule.min_delta - TOLERANCE
    either_way = replace(rule, comparisons=2 * rule.comparisons)  # Chance can give a `worse` as well as a `better`.
    if matters and abs(gap.z) >= either_way.boundary(rounds, gap.cautious_se) - TOLERANCE:
        way = "raises" if gap.mean > 0 else "lowers"
        return Conclusion(
            "better" if gap.mean > 0 else "worse", f"it {way} the mean score by {size:.2f}, more than chance explains"
        )
    if not any(arm.scores.mean for pair in pairs for arm in pair):
        return _BLIND if last or sum(arm.scores.n for arm, _ in pairs) >= TRIALS_AN_ARM_TO_SEE_A_PASS else None
    change, reach = f"it changes the mean score by {gap.mean:+.2f}", rule.stricter(Z95) * gap.cautious_se
    both_ways = (gap, score_difference([(control, tested) for tested, control in pairs]))
    is_over = last or not any(promotion.lift_has_prospect(lift, rounds, rule) for lift in both_ways)
    if is_over and not matters and size + Z95 * gap.cautious_se <= WIDEST_SAME:
        loss, gain = max(0, reach - gap.mean), max(0, reach + gap.mean)
        return Conclusion(
            "neither",
            f"no large difference: {change}; a loss of up to {loss:.2f} or a gain of up to {gain:.2f} remains possible",
        )
    undecided = Conclusion("undecided", f"{change}, which chance could explain", "a higher --max-trials may decide it")
    return undecided if last else None
