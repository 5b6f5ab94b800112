"""Whether a check has moved between two versions. It is a lead for the next edit, and no verdict."""

from math import comb

from cli.statistics import TOLERANCE
from protocol.reports.skills import CheckCount, Move

LEAST_TRIALS = 2  # Of each version.
# Chosen by simulation. tests/bench/editing.py prints how often they show a move that is not there, or miss one.
LEAST_CHANGE = 0.75
MOST_CHANCE = 0.1


def move_of(case: str, check: str, before: CheckCount, now: CheckCount) -> Move | None:
    if min(before.trials, now.trials) < LEAST_TRIALS:
        return None
    change = now.passed / now.trials - before.passed / before.trials
    higher, lower = (now, before) if change > 0 else (before, now)
    if abs(change) < LEAST_CHANGE - TOLERANCE or _chance(higher, lower) > MOST_CHANCE + TOLERANCE:
        return None
    return Move(case=case, check=check, direction="rose" if change > 0 else "fell", before=before, now=now)


def _chance(higher: CheckCount, lower: CheckCount) -> float:
    """Fisher's exact test: of so many passes on the higher side, had they fallen on the trials at random."""
    passed = higher.passed + lower.passed
    ways = sum(comb(higher.trials, n) * comb(lower.trials, passed - n) for n in range(higher.passed, passed + 1))
    return ways / comb(higher.trials + lower.trials, passed)
