"""One budget for a whole run: the trials under way and the judge all draw on it as they spend."""

from collections import defaultdict
from collections.abc import Callable

from cli.statistics import TOLERANCE, Moments
from protocol.messages.runs import SharedCap
from protocol.records import new_id

CROWD_MARGIN = 1.5  # Costs vary, and all the trials under way are lost if together they pass the cap.


class Account:
    """What one trial has drawn, with its retries and its judge."""

    def __init__(self, budget: "Budget", kind: str) -> None:
        self.kind = kind
        self.charges: list[float | None] = []  # None for one whose cost is unknown.
        self.spent_usd = 0.0
        self.budget = budget

    @property
    def has_money(self) -> bool:
        return not self.budget.exhausted

    def charge(self, usd: float | None) -> None:
        self.charges.append(usd)
        self.spent_usd += usd or 0.0
        self.budget.charge(usd or 0.0)

    def take_over(self, other: "Account") -> None:
        """Adds the other account's charges to this one, but not to the budget, which has them already."""
        self.charges += other.charges
        self.spent_usd += other.spent_usd


class Budget:
    def __init__(self, cap_usd: float, spent_usd: float = 0.0) -> None:
        self._name = new_id()
        self.cap_usd = cap_usd
        self.spent_usd = spent_usd  # As far as it is known.
        self.on_charge: Callable[[], None] = lambda: None
        self.trial_costs: defaultdict[str, Moments] = defaultdict(Moments)  # By kind, such as the target.
        self.stored_costs: dict[str, float | None] = {}  # By kind, what a trial cost in earlier runs.
        self.unpriced: set[str] = set()  # The kinds of which a whole trial had no known cost.
        self._open: set[Account] = set()

    @property
    def left_usd(self) -> float:
        return self.cap_usd - self.spent_usd

    @property
    def shared_cap(self) -> SharedCap:
        """For the daemon, which holds each of its runs to it."""
        return SharedCap(self._name, self.left_usd)

    @property
    def exhausted(self) -> bool:
        return self.left_usd <= TOLERANCE

    @property
    def is_overdrawn(self) -> bool:
        return self.left_usd < -TOLERANCE

    def charge(self, usd: float) -> None:
        self.spent_usd += usd
        if usd:
            self.on_charge()

    def covers(self, trials: int, kind: str = "") -> bool:
        """Whether the money left should be enough for these trials, beside those under way."""
        costs = {each: self._likely_cost(each) for each in {kind, *(account.kind for account in self._open)}}
        if len(self._open) > 1:
            costs = {each: usd * CROWD_MARGIN for each, usd in costs.items()}
        promised = sum(max(0.0, costs[account.kind] - account.spent_usd) for account in self._open)
        return not self.exhausted and trials * costs[kind] + promised <= self.left_usd + TOLERANCE

    def _likely_cost(self, kind: str) -> float:
        """Until one has ended, what earlier runs' trials cost, or what those under way have spent if that is more."""
        if self.trial_costs[kind].n:
            return self.trial_costs[kind].mean
        stored = 0.0 if kind in self.unpriced else self.stored_costs.get(kind) or 0.0
        return max([stored, *(account.spent_usd for account in self._open if account.kind == kind)])

    def open(self, trials: int, kind: str = "") -> list[Account]:
        accounts = [Account(self, kind) for _ in range(trials)]
        self._open.update(accounts)
        return accounts

    def close(self, account: Account, *, is_typical: bool) -> None:
        """A trial that was cut short, or only graded, says nothing of what the next will cost."""
        self._open.remove(account)
        if is_typical and any(usd is not None for usd in account.charges):
            self.trial_costs[account.kind].add(account.spent_usd)
        elif is_typical:
            self.unpriced.add(account.kind)
