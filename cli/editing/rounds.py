"""One round of editing: which cases to run, and what has moved since the version before. No I/O."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from cli.verdicts.moves import LEAST_TRIALS, move_of
from protocol.records import Grade, Record, Trial
from protocol.reports.skills import CheckCount, Move

USUAL_RUNS = 8
TRIALS_A_CASE = 4  # With fewer, chance often looks like a move.
ENOUGH_OF_A_CASE = 7  # One of them may go the other way, and the move still shows. An eighth adds nothing to that.
FIRST_LOOK_TRIALS = LEAST_TRIALS


class CheckChange(Record, frozen=True, kw_only=True):
    case: str
    check: str
    before: CheckCount | None
    now: CheckCount
    before_version: str | None = None
    before_at: float | None = None  # When the latest of those trials ran.
    why_not_compared: str | None = None  # Then there are only the counts.
    reason: str | None = None  # The grader's, for the latest trial that failed.
    run_id: str | None = None  # Of that trial.

    @property
    def move(self) -> Move | None:
        comparable = self.before and not self.why_not_compared
        return move_of(self.case, self.check, self.before, self.now) if self.before and comparable else None


def newest_by_case(stored: Sequence[Trial], other_than: str | None = None) -> dict[str, list[Trial]]:
    """Each case's trials of the last version that ran it. The version `other_than` serves only where no other does."""
    in_order = sorted(stored, key=lambda trial: trial.skill_version != other_than)
    newest = {trial.case: trial.skill_version for trial in in_order}
    return {case: [t for t in stored if (t.case, t.skill_version) == (case, newest[case])] for case in newest}


def choose(cases: Sequence[str], stored: Sequence[Trial], runs: int | None, *, are_named: bool) -> dict[str, int]:
    """How many trials of which cases. Those that fail most come first, then those never seen, then the rest."""
    newest, last_run = newest_by_case(stored), {trial.case: place for place, trial in enumerate(stored)}

    def rank(case: str) -> tuple[float, bool, int]:
        failed = fmean(map(_failed_checks, newest[case])) if case in newest else 0
        return -failed, case in newest, last_run.get(case, 0)

    unseen = [case for case in cases if case not in newest]
    usual = min(USUAL_RUNS, ENOUGH_OF_A_CASE * len(cases))
    runs = runs or (FIRST_LOOK_TRIALS * len(cases) if len(unseen) == len(cases) else usual)
    chosen, left = dict[str, int](), runs
    for case in sorted(cases, key=rank):
        wanted = 1 if are_named else FIRST_LOOK_TRIALS if case in unseen else TRIALS_A_CASE
        if left >= wanted or not chosen:
            chosen[case] = min(wanted, left)
            left -= chosen[case]
    for turn in range(left):
        chosen[list(chosen)[turn % len(chosen)]] += 1
    return chosen


def _failed_checks(trial: Trial) -> float:
    """One that was cut short has no grades, and fails by its score."""
    return sum(grade.passed is False for grade in trial.graders) if trial.graders else 1 - (trial.score or 0)


def changes(checks: Mapping[str, Sequence[str]], stored: Sequence[Trial], now: Sequence[Trial]) -> list[CheckChange]:
    """`checks` has what each case's graders ask. `stored` are earlier trials of the same cases on the same model."""
    now = [trial for trial in now if trial.score is not None]
    served = {trial.served_model for trial in now} - {None}
    stored = [trial for trial in stored if not served or trial.served_model in (None, *served)]
    before = newest_by_case(stored, now[0].skill_version) if now else {}
    return [
        _change(case, words, number, before.get(case, []), trials)
        for case in checks
        if (trials := [trial for trial in now if trial.case == case])
        for number, words in enumerate(checks[case])
    ]


def _change(case: str, words: str, number: int, before: Sequence[Trial], now: Sequence[Trial]) -> CheckChange:
    then, fresh = _grades(before, number), _grades(now, number)
    graded_by = {grade.spec_hash for _, grade in fresh} - {None}
    alike = [(trial, grade) for trial, grade in then if not graded_by or grade.spec_hash in (None, *graded_by)]
    why_not = None
    if len(alike) >= LEAST_TRIALS:
        then = alike
    elif then:
        why_not = "only one earlier trial" if len(alike) == len(then) else "another judge"
    if then and before[0].skill_version == now[0].skill_version:
        why_not = "no edit since"
    failed = next(((trial, grade) for trial, grade in reversed(fresh) if not grade.passed), None)
    return CheckChange(
        case=case,
        check=words,
        before=_count(then) if then else None,
        now=_count(fresh),
        before_version=before[0].skill_version if then else None,
        before_at=max((trial.started_at for trial, _ in then), default=None),
        why_not_compared=why_not,
        reason=failed and failed[1].evidence,
        run_id=failed and failed[0].run_id,
    )


def _grades(trials: Sequence[Trial], number: int) -> list[tuple[Trial, Grade]]:
    """A trial that the agent did not finish fails every check, so an edit that makes it hang shows as a fall."""
    found = []
    for trial in trials:
        grades = trial.graders[number : number + 1]
        if not trial.graders:
            grades = (Grade(type="", passed=False, evidence=trial.reason or trial.outcome),)
        found += [(trial, grade) for grade in grades if grade.passed is not None]
    return found


def _count(grades: Sequence[tuple[Trial, Grade]]) -> CheckCount:
    return CheckCount(passed=sum(bool(grade.passed) for _, grade in grades), trials=len(grades))
