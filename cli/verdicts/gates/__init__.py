"""The gates: pure functions of complete rounds. docs/reference/verdicts.md explains the method.

A gate finds the tested arm better than its control, worse, or neither. This table says which of those pass.
"""

from collections.abc import Callable
from typing import NamedTuple

from cli.verdicts.gates import comparison, promotion, regression
from cli.verdicts.gates.samples import Look, Round, in_both_arms
from cli.verdicts.plan import GateName
from cli.verdicts.rule import Rule
from protocol.reports import Effect, Verdict


class Gate(NamedTuple):
    look: Look
    passing: tuple[Effect, ...]
    tells_worse_from_neither: bool = False  # Though both have the same verdict.
    first_round: Callable[[int, Rule], Round] = lambda cases, rule: in_both_arms(range(cases))

    def verdict(self, effect: Effect) -> Verdict:
        return "inconclusive" if effect == "undecided" else "pass" if effect in self.passing else "fail"

    def agree(self, first: Effect, second: Effect) -> bool:
        """Whether they give the user the same answer."""
        return first == second if self.tells_worse_from_neither else self.verdict(first) == self.verdict(second)


GATES: dict[GateName, Gate] = {
    "promotion": Gate(promotion.look, ("better",)),
    "regression": Gate(regression.look, ("better", "neither"), first_round=regression.first_round),
    "comparison": Gate(comparison.look, ("better",), tells_worse_from_neither=True),
}
