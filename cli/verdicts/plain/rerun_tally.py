"""The tally of a plain suite: every case once, and then those that fell against the baseline again."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from cli.verdicts.plain import regressions
from cli.verdicts.plain.case_status import case_passed, is_gate
from cli.verdicts.plain.report import settled_cases
from cli.verdicts.plan import Slot
from cli.verdicts.tally import FixedTally
from protocol.records import Trial
from protocol.reports.suites import CaseResult, SuiteReport


class RerunTally(FixedTally):
    def __init__(self, outline: SuiteReport, slots: Iterable[Slot], trials: Iterable[Trial], workers: int) -> None:
        trials = list(trials)
        self._outline = outline
        self._workers = workers
        self._fallen: Sequence[CaseResult] | None = None  # Known once every case has been answered.
        self._reruns = dict.fromkeys((case.id for case in outline.cases), 0)  # How many each has been given.
        cases, begun = {case.id: case for case in outline.cases}, list[Slot]()
        for trial in trials:  # A run that is resumed first finishes the reruns that it had begun.
            case = cases[trial.case]
            while trial.trial > case.repeats + self._reruns[case.id] * regressions.rerun_size(case):
                begun += self._next_rerun(case)
        super().__init__([*slots, *begun], trials)
        self._go_on()

    def close(self, slot: Slot) -> None:
        super().close(slot)
        self._go_on()

    def _go_on(self) -> None:
        if self._open:
            return
        self._fallen = self._settled(
            self._outline.cases if self._fallen is None else self._fallen, self._fallen is None
        )
        waiting = [case for case in self._fallen if not regressions.is_cleared(case) and _can_be_cleared(case)]
        limit = regressions.rerun_limit(sum(map(regressions.is_cleared, self._fallen)))
        for case in waiting:
            made, most = self._reruns[case.id], limit + min(limit, regressions.lost_reruns(case))
            # Most are cleared at once, so only one that keeps failing gets several at a time.
            for _ in range(min(most - made, max(1, min(made, self._workers // len(waiting))))):
                self._open |= dict.fromkeys(self._next_rerun(case))
        self.rounds += bool(self._open)

    def _settled(self, cases: Sequence[CaseResult], are_all: bool) -> list[CaseResult]:
        """Those of the cases that fell, or none if the run fails whatever their reruns would show."""
        cases = settled_cases(replace(self._outline, cases=tuple(cases)), list(self.latest.values()))
        fallen = regressions.fallen(cases)
        is_broad = are_all and regressions.is_broad_fall(len(fallen), len(regressions.fixed(cases)))
        return [] if is_broad or any(case_passed(case, is_gate) is False for case in cases) else fallen

    def _next_rerun(self, case: CaseResult) -> list[Slot]:
        size = regressions.rerun_size(case)
        first = case.repeats + self._reruns[case.id] * size + 1
        self._reruns[case.id] += 1
        return [(case.id, "", number) for number in range(first, first + size)]


def _can_be_cleared(case: CaseResult) -> bool:
    """A new answer to a case that a person grades would only wait for a label."""
    return all(check.type != "human" for check in case.checks)
