"""Requests that read and write runs, trials and suite runs."""

from protocol.messages import StoreRequest
from protocol.records import Changes, Detail, Record, Run, SuiteRun, Trial
from protocol.reports.skills import SkillReport
from protocol.reports.suites import SuiteReport


class SaveSuiteRun(StoreRequest[None], frozen=True):
    """The plan is the command's own JSON document. There is at most one report, of the suite run's kind."""

    suite_run: SuiteRun
    plan: bytes
    skill_report: SkillReport | None = None
    suite_report: SuiteReport | None = None


class StoredSuiteRun(Record, frozen=True, kw_only=True):
    suite_run: SuiteRun
    plan: bytes
    skill_report: SkillReport | None = None
    suite_report: SuiteReport | None = None
    trials: list[Trial]


class GetSuiteRun(StoreRequest[StoredSuiteRun], frozen=True):
    """By id, by a prefix that fits only one, or `last`."""

    suite_run_id: str


class ListSuiteRuns(StoreRequest[list[SuiteRun]], frozen=True):
    limit: int
    kind: str | None = None
    title: str | None = None


class ListSuiteReports(StoreRequest[list[SuiteReport]], frozen=True):
    """The reports of one suite file's runs, newest first, without their cases."""

    file: str
    limit: int


class SaveTrials(StoreRequest[None], frozen=True):
    trials: tuple[Trial, ...]


class FindTrials(StoreRequest[list[Trial]], frozen=True):
    """Scored or ungraded trials that ran under these conditions since then, by suite run and round."""

    conditions: tuple[str, ...]
    since: float


class PastVerdict(Record, frozen=True, kw_only=True):
    skill_version: str
    target: str
    verdict: str  # For a comparison, what it found of the candidate.
    cases_left_out: int


class SkillRun(Record, frozen=True, kw_only=True):
    """One skill's part of a suite run."""

    suite_run: SuiteRun
    trials: list[Trial]
    verdicts: list[PastVerdict] = []


class GetSkillRuns(StoreRequest[list[SkillRun]], frozen=True):
    """The latest suite runs of any kind that have trials of this skill, oldest first."""

    repo: str
    skill: str


class CountOpenRuns(StoreRequest[int], frozen=True):
    suite_run_id: str


class TypicalCost(StoreRequest[float | None], frozen=True):
    """The mean cost of a target's latest trials, judge included."""

    config_hash: str


class ForgetReused(StoreRequest[None], frozen=True):
    """Stop counting the trials that one measurement took from earlier suite runs. The originals stay."""

    suite_run_id: str
    measurement: int


class JudgeCheck(Record, frozen=True, kw_only=True):
    misses: int  # Of the plain examples.
    at: float


class GetJudgeCheck(StoreRequest[JudgeCheck | None], frozen=True):
    judge: str


class SaveJudgeCheck(StoreRequest[None], frozen=True):
    judge: str
    check: JudgeCheck


class StoredRun(Record, frozen=True, kw_only=True):
    run: Run
    detail: Detail | None  # None once it has expired.


class GetRun(StoreRequest[StoredRun], frozen=True):
    run_id: str


class GetChanges(StoreRequest[Changes | None], frozen=True):
    """The files that a trial's agent wrote, scrubbed. None once they have expired."""

    run_id: str


class ListRuns(StoreRequest[list[Run]], frozen=True):
    limit: int
    kind: str | None = None
