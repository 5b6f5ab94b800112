"""Whether a check has moved between two versions. It is a lead for the next edit, and no verdict."""

from math import comb

from cli.statistics import TOLERANCE
from protocol.reports.skills import CheckCount, Move

LEAST_TRIALS = 2  # Of each version.
# The least change of a pass rate, and the most that chance may explain it: a smaller change needs more trials. They
# were chosen by simulation. tests/bench/editing.py prints how often they show a move that is not there, or miss one.
BARS = ((0.85, 0.1), (0.75, 0.031), (0.5, 0.002))


def move_of(case: str, check: str, before: CheckCount, now: CheckCount) -> Move | None:
    if min(before.trials, now.trials) < LEAST_TRIALS:
        return None
    change = now.passed / now.trials - before.passed / before.trials
    higher, lower = (now, before) if change > 0 else (before, now)
    chance = _chance(higher, lower)
    if not any(abs(change) >= least - TOLERANCE and chance <= most + TOLERANCE for least, most in BARS):
        return None
    return Move(case=case, check=check, direction="rose" if change > 0 else "fell", before=before, now=now)


def _chance(higher: CheckCount, lower: CheckCount) -> float:
    """Fisher's exact test: of so many passes on the higher side, had they fallen on the trials at random."""
    passed = higher.passed + lower.passed
    ways = sum(comb(higher.trials, n) * comb(lower.trials, passed - n) for n in range(higher.passed, passed + 1))
    return ways / comb(higher.trials + lower.trials, passed)
