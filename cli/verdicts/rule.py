"""The design of one sequential test, fixed before its first trial."""

import functools
import math
from statistics import NormalDist

import msgspec

from protocol.config.evals import EvalConfig
from protocol.errors import InputError

USUAL_TRIALS = 5  # Of each case and arm, where the evidence cannot be what ends the test.
DEFAULT_TRIALS_AN_ARM = 100
FIRST_LOOK_TRIALS_AN_ARM = 5
CONFIRMING_TRIALS = 20
LEAST_SAMPLE = 8  # Of a suite's cases, where the cap cannot pay for them all.

# The boundary's constants were chosen by simulation. tests/bench/gate.py prints the error rates that they give.
SINGLE_LOOK_Z = 2.0
LAST_LOOK_Z = 2.43
EARLY_LOOK_Z = 2.7  # More than 4 of 4 against 0 of 4 gives.
BOUNDARY_SLOPE = 0.3
LONG_TEST_SLOPE = 0.15
PRECISE_SE = 0.08  # From here on `min_delta` stops most of what chance gives, so the last look's boundary will do.
HIGHEST_Z = 3.0  # For a question that is asked beside the main one. It is what 5 of 5 against 0 of 5 gives.


class Rule(msgspec.Struct, frozen=True, kw_only=True):
    cases: int
    trials: int = 1  # No pass before each case has this many in each arm.
    max_trials: int
    confirming_trials: int = 0  # The most for a single case that seems broken, where that is more than `max_trials`.
    fixed: bool = False
    min_delta: float = 0.10
    max_regression: float = 0.10
    comparisons: int = 1  # With one control. They share the error rate of a single one.

    @property
    def first_look(self) -> int:
        """The first round after which the test can end."""
        early = max(min(2, self.trials), math.ceil(FIRST_LOOK_TRIALS_AN_ARM / self.cases))
        return self.trials if self.fixed else min(self.max_trials, early)

    @property
    def most_rounds(self) -> int:
        return max(self.max_trials, self.confirming_trials)

    @property
    def unpriced_trials(self) -> int:
        """Where it stops if no cost cap can hold it."""
        return min(self.max_trials, max(self.trials, USUAL_TRIALS))

    def stricter(self, z: float, tests: int = 1) -> float:
        """The z that chance crosses in any of so many tests, in any comparison, as seldom as it crosses `z` in one."""
        return _shared_z(z, tests * self.comparisons)

    def boundary(self, rounds: int, se: float = math.inf) -> float:
        """The z that decides after `rounds`: strict early, and stricter the more looks there are to allow for."""
        looks = min(1.0, (1 - self.trials / self.max_trials) / 0.75)
        last = SINGLE_LOOK_Z + (LAST_LOOK_Z - SINGLE_LOOK_Z) * math.sqrt(looks)
        known = min(1.0, max(rounds / self.max_trials, (PRECISE_SE / se) ** 2))
        length = max(1.0, self.max_trials / default_max_trials(self.trials, self.cases))
        z = min(EARLY_LOOK_Z, last - BOUNDARY_SLOPE * math.log(known))
        return self.stricter(z + LONG_TEST_SLOPE * looks * math.log(length))

    def progress(self, rounds: int) -> float:
        """How far the test has come. One with few rounds is held to the default size, so it gives up no sooner."""
        return rounds / max(self.max_trials, default_max_trials(self.trials, self.cases))


@functools.lru_cache(maxsize=1024)
def _shared_z(z: float, shares: int) -> float:
    return z if shares == 1 else -NormalDist().inv_cdf(NormalDist().cdf(-z) / shares)


def rule_for(config: EvalConfig, cases: int, trials: int | None, max_trials: int | None, *, fixed: bool) -> Rule:
    trials = trials or (USUAL_TRIALS if fixed else 1)
    if max_trials and max_trials < trials:
        raise InputError(f"--max-trials {max_trials} is below the {trials} that a pass needs; lower --trials too")
    return Rule(
        cases=cases,
        trials=trials,
        max_trials=trials if fixed else max_trials or default_max_trials(trials, cases),
        confirming_trials=0 if fixed or max_trials else CONFIRMING_TRIALS,
        fixed=fixed,
        min_delta=config.min_delta,
        max_regression=config.max_regression,
    )


def default_max_trials(trials: int, cases: int) -> int:
    return max(trials, USUAL_TRIALS, math.ceil(DEFAULT_TRIALS_AN_ARM / cases))
