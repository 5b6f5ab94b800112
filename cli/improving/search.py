"""The search for a better version, and then its proof. No I/O: every run is asked of a `Workshop`.

It asks the same of a workshop that gives the same answers, which is how a search is resumed.
"""

import operator
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from statistics import fmean
from typing import Literal, NamedTuple, Protocol

from cli.improving.proof import Pair, Proof
from cli.text import plural

MISSED = "its case still failed"

# Chosen by simulation.
HITS = 2  # In a row, to keep an edit.
CLOSED = 0.65  # A hit closes at least this share of what its case lacked.
PASSING = 0.5  # A case that scores this much is watched for a break.
FALL = 0.3  # Of a case's score. Twice running, it is a break.
CASES_AN_EDIT = 4  # The passing cases are run after one kept edit for every so many of them.
MOST_MISSES = 12  # Of edits that aim at one case, or in a row.
MOST_FAULTS = 3  # In a row, of edits that are dropped untried.
MOST_EDITS = 40
PATIENCE = 0.9  # Each miss makes a case look this much as promising.
LEAST_GAIN = 0.02  # In the suite's mean score. Once an edit is kept, no case that promises less is aimed at.
PROOF_PAIRS, PROOF_ROUNDS = 5, 1.5  # Set aside for the proof: the more of the two.
MOST_PAIRS = 24
LEAST_SEARCH = 1 + HITS + 1 + 2 * PROOF_PAIRS  # In runs: an edit, its trials, a twin and a proof.


class Outcome(NamedTuple):
    """Of one trial."""

    score: float
    checks: tuple[float, ...]


class Proposal(NamedTuple):
    version: str
    reason: str  # The editor's own.
    fault: str | None = None  # Why it is dropped untried.


@dataclass
class Edit:
    case: str  # That it aimed at.
    parent: str
    version: str
    reason: str
    dropped: str | None  # Why.
    is_untried: bool


class Halt(Exception):
    """The search cannot go on, and says why."""


class DeadEnd(Halt):
    """Resuming cannot help."""


class Workshop(Protocol):
    def runs_left(self, asks: int = 0) -> float | None:
        """If `asks` of them are the editor's or the writer's, which may cost more. None until a run's cost is known."""

    async def run(self, version: str, trials: Mapping[str, int], purpose: str) -> dict[str, list[Outcome]]: ...

    async def edit(self, version: str, case: str, earlier: Sequence[Edit]) -> Proposal: ...

    async def twin(self, case: str) -> str:
        """The name of a new case with the same lesson and the same checks."""

    def neighbours(self, version: str) -> Sequence[str]:
        """Cases that pass unless this version's description has the skill loaded where it does not belong."""


class Conclusion(NamedTuple):
    verdict: Literal["better", "inconclusive", "unchanged"]
    reason: str


@dataclass
class Search:
    workshop: Workshop
    original: str
    cases: Sequence[str]  # That the editor may see.
    held_out: Sequence[str] = ()  # With none, twins are written.
    holds_back: bool = False  # Half of `cases` are to be held out, if two or more fail.
    outcomes: defaultdict[tuple[str, str], list[Outcome]] = field(default_factory=lambda: defaultdict(list))
    edits: list[Edit] = field(default_factory=list)
    proof: Proof | None = None
    watched: list[str] = field(default_factory=list)  # The cases that the last check ran.
    _checked: int = 0  # How many of the kept edits are known to break nothing.

    @property
    def kept(self) -> list[Edit]:
        return [edit for edit in self.edits if not edit.dropped]

    @property
    def best(self) -> str:
        return self._versions[-1]

    @property
    def _versions(self) -> list[str]:
        return [self.original, *(edit.version for edit in self.kept)]

    async def run(self) -> Conclusion:
        everything = (*self.cases, *self.held_out)
        while unseen := [case for case in everything if not self.outcomes[self.original, case]]:
            left, needed = self.workshop.runs_left(), len(unseen) + len(everything) // 2 + LEAST_SEARCH
            if left is not None and left < needed:
                return Conclusion("unchanged", _too_little(left, needed))
            await self._try(self.original, unseen[:1] if left is None else unseen, "a first look")
        if self.holds_back and len(failing := self._failing(self.cases)) > 1:
            self.held_out = [*failing[1::2], *[case for case in self.cases if case not in failing][1::2]]
            self.cases = [case for case in self.cases if case not in self.held_out]
        if not self._failing(self.cases):
            return Conclusion("unchanged", "every check already passes, so there is nothing to aim at")
        if self.held_out and not self._failing(self.held_out):
            return Conclusion("unchanged", "every held-out case already passes, so no edit could be proved on them")
        while True:
            case = self._aim()
            if case and len(self.kept) - self._checked < max(1, round(len(everything) / CASES_AN_EDIT)):
                if self.outcomes[self.best, case]:
                    await self._edit(case)
                else:  # Or the next edit would get the credit for what an earlier one did.
                    await self._try(self.best, [case], "whether it still fails")
            elif self._checked < len(self.kept):
                await self._check()
            else:
                break
        if not self.edits:
            return Conclusion("unchanged", _too_little(*self._means_for(self.cases[0])))
        if not self.kept:
            tried = plural(len(self.edits), "edit")
            return Conclusion("unchanged", f"of {tried}, none was kept. The last was dropped: {self.edits[-1].dropped}")
        return await self._prove()

    async def _try(self, version: str, cases: Sequence[str], purpose: str) -> dict[str, float]:
        found = await self.workshop.run(version, dict.fromkeys(cases, 1), purpose) if cases else {}
        for case, outcomes in found.items():
            self.outcomes[version, case] += outcomes
        return {case: outcomes[0].score for case, outcomes in found.items()}

    def _known(self, case: str, edits: int | None = None) -> list[Outcome]:
        """Its trials up to so many kept edits, since the last one that aimed at it."""
        kept = self.kept[:edits]
        since = max((number for number, edit in enumerate(kept, 1) if edit.case == case), default=0)
        return [each for version in self._versions[since : len(kept) + 1] for each in self.outcomes[version, case]]

    def _score(self, case: str, edits: int | None = None) -> float:
        return fmean(each.score for each in known) if (known := self._known(case, edits)) else 1.0

    def _failing(self, cases: Sequence[str]) -> list[str]:
        return [case for case in cases if self._score(case, 0) < 1]

    def _aim(self) -> str | None:
        """The case with most to gain, if it is worth an edit and the cap pays for one."""
        in_a_row = list(takewhile(lambda edit: edit.dropped, reversed(self.edits)))
        untried = list(takewhile(lambda edit: edit.is_untried, in_a_row))
        if len(self.edits) >= MOST_EDITS or len(in_a_row) >= MOST_MISSES or len(untried) >= MOST_FAULTS:
            return None
        misses = Counter(edit.case for edit in self.edits if edit.dropped)
        lack = {case: self._lack(case) for case in self._failing(self.cases) if misses[case] < MOST_MISSES}
        worthwhile = [case for case in lack if lack[case] > (LEAST_GAIN * len(self.cases) if self.kept else 0)]
        case = max(worthwhile, key=lambda case: lack[case] * PATIENCE ** misses[case], default=None)
        return case if case and operator.ge(*self._means_for(case)) else None

    def _means_for(self, case: str) -> tuple[float, float]:
        """The runs that are left, and those that one more edit needs, with its check and its proof."""
        aimed = {case, *(edit.case for edit in self.kept)}
        proved_on = len(self._failing(self.held_out) or aimed)
        asks = 1 + (0 if self.held_out else len(aimed))
        trials = HITS + len(self._watched(len(self.kept))) + 2 * max(PROOF_PAIRS, PROOF_ROUNDS * proved_on)
        return self.workshop.runs_left(asks) or 0, asks + trials

    def _lack(self, case: str) -> float:
        """The trials of edits that missed count too: they show whether it failed by chance."""
        own, latest = [each.score for each in self._known(case)], self.outcomes[self.best, case]
        under_dropped = [
            each.score
            for edit in self.edits
            if edit.dropped == MISSED and edit.case == case and edit.parent == self.best
            for each in self.outcomes[edit.version, case]
        ]
        return 0 if latest and all(each.score >= 1 for each in latest) else 1 - fmean(own + under_dropped)

    async def _edit(self, case: str) -> None:
        parent, before = self.best, min(self._score(case), fmean(o.score for o in self.outcomes[self.best, case]))
        version, reason, fault = await self.workshop.edit(parent, case, self.edits)
        if not fault and any(version == each for each in (self.original, *(edit.version for edit in self.edits))):
            fault = "it changed nothing" if version == parent else "that text had been tried"
        is_untried = bool(fault)
        for _ in range(HITS):
            if not fault and (await self._try(version, [case], reason))[case] < before + CLOSED * (1 - before):
                fault = MISSED
        self.edits.append(Edit(case, parent, version, reason, fault, is_untried))

    def _watched(self, edits: int) -> list[str]:
        last = self.kept[-1].case if edits < len(self.kept) else None  # Its hits were on the latest text.
        aimed = {edit.case for edit in self.kept}
        cases = (*self.cases, *self.held_out, *self.workshop.neighbours(self.best))
        return [case for case in cases if case != last and (case in aimed or self._score(case, edits) >= PASSING)]

    async def _check(self) -> None:
        """Runs the passing cases on the latest text, and goes back to before any edit that broke one."""
        start, versions = self._checked, self._versions
        watched = fallen = self._watched(start)
        # From which version on each is known to pass.
        since = {edit.case: number for number, edit in enumerate(self.kept, 1) if number > start}
        bars = {case: self._score(case, since.get(case, start)) - FALL for case in watched}
        for purpose in ("a check that no case broke", "a second look at what fell"):
            scores = await self._try(self.best, fallen, purpose)
            fallen = [case for case in fallen if scores[case] <= bars[case]]
        for case in fallen:
            for number in range(len(versions) - 1, since.get(case, start), -1):
                if (await self._try(versions[number - 1], [case], "which edit broke it"))[case] > bars[case]:
                    self._go_back(number, case)
                    return
        self._checked, self.watched = len(self.kept), watched

    def _go_back(self, number: int, broken: str) -> None:
        culprit, *later = self.kept[number - 1 :]
        culprit.dropped = f"it broke {broken if broken in self.cases else 'a case that the editor does not see'}"
        for edit in later:
            edit.dropped = "it helped, but was built on an edit that broke another case"

    async def _prove(self) -> Conclusion:
        """On the checks that the original failed: the others can only add noise."""
        if self.held_out:
            sources, where = {case: case for case in self._failing(self.held_out)}, "the held-out cases"
        else:
            aimed = dict.fromkeys(edit.case for edit in self.kept)
            sources, where = {await self.workshop.twin(case): case for case in aimed}, "twins of the aimed cases"
        failed = {name: self._failed_checks(source) for name, source in sources.items()}
        hopes = {name: Pair(0.1 + 0.8 * self._passing(sources[name], failed[name]), 0.9) for name in sources}
        self.proof = proof = Proof(hopes)
        rises: list[float] = []  # Of the whole score.
        while not (proof.is_won or proof.is_lost):
            rounds = proof.least_rounds
            if proof.rounds and (len(proof.rounds) + rounds) * len(sources) > max(MOST_PAIRS, 4 * len(sources)):
                break
            if (self.workshop.runs_left() or 0) < 2 * rounds * len(sources):
                raise Halt("the cap cannot pay for the rest of the proof. Resume it with a higher --max-cost-usd")
            trials = dict.fromkeys(sources, rounds)
            old, new = [await self.workshop.run(each, trials, "the proof") for each in (self.original, self.best)]
            for n in range(rounds):
                proof.add({c: Pair(_share(old[c][n], failed[c]), _share(new[c][n], failed[c])) for c in sources})
                rises += [new[case][n].score - old[case][n].score for case in sources]
        if not proof.is_won:
            return Conclusion(
                "inconclusive", f"it helps on the cases that the editor saw, but is not seen to on {where}"
            )
        if fmean(rises) <= 0:
            return Conclusion("inconclusive", f"the aimed checks rise on {where}, but others fall as much")
        return Conclusion("better", f"the checks that failed rise on {where}, and no passing case broke")

    def _failed_checks(self, case: str) -> list[int]:
        """Those that the original fails at least half the time, or else the ones that it fails most."""
        trials = [outcome.checks for outcome in self.outcomes[self.original, case]]
        rates = [fmean(marks) for marks in zip(*trials, strict=True)]
        return [number for number, rate in enumerate(rates) if rate <= max(0.5, min(rates))]

    def _passing(self, case: str, checks: Sequence[int]) -> float:
        return fmean(_share(outcome, checks) for outcome in self.outcomes[self.original, case])


def _too_little(left: float, needed: float) -> str:
    return (
        f"the cap cannot pay for an edit and its proof: it leaves about {plural(max(0, int(left)), 'agent run')}, "
        f"and the shortest search takes {needed:.0f}. Resume it with a higher --max-cost-usd"
    )


def _share(outcome: Outcome, checks: Sequence[int]) -> float:
    return fmean(outcome.checks[number] for number in checks)
