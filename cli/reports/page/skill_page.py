"""The page of a skill eval: its report, with the trials and the history that the store holds."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cli.client import daemon
from cli.reports.page.model import Page, Passage, Row, Side, row_id
from cli.reports.page.skill_charts import Dated, case_scope, overview, panel_of
from cli.reports.page.trials import cut, details_of, room_for, side_of
from cli.reports.summary import summarise
from cli.reports.text import subject
from cli.text import one_line, printable
from cli.verdicts.plan import ComparisonPlan, SkillPlan
from cli.verdicts.several_arms import pairs_with_trials
from cli.verdicts.tally import GateTally
from protocol.messages.history import GetSuiteRun
from protocol.messages.reports import GetPastResults
from protocol.records import Trial
from protocol.reports.skills import Result, SkillReport

_NOT_RUN = Side(arm="", status="none", label="not run")

HISTORY_LENGTH = 12
FAILURES, DIFFER, ERRORS = FILTERS = ("Failures", "Arms differ", "Errors")


def skill_page(state: Path, report: SkillReport) -> Page:
    stored = daemon.ask(GetSuiteRun(report.suite_run_id), state)
    pairs = list(pairs_with_trials(msgspec.json.decode(stored.plan, type=SkillPlan), stored.trials))
    past = [
        Dated(found.suite_run_id, found.started_at, found.result)
        for found in daemon.ask(GetPastResults(report.suite_run_id, HISTORY_LENGTH), state)
    ]
    rows, room = [], room_for(sum(len(trials) for _, _, trials in pairs))
    for result, (_, planned, trials) in zip(report.results, pairs, strict=True):
        rows += _rows(state, result, planned, trials, room, alone=len(report.results) == 1)
    limits = [planned.rule.max_regression for _, planned, _ in pairs]
    return bare_skill_page(report, limits, past)._replace(rows=rows)


def bare_skill_page(
    report: SkillReport, max_regressions: Sequence[float | None] = (), past: Sequence[Dated] = ()
) -> Page:
    """All that needs no daemon."""
    limits = max_regressions or [None] * len(report.results)
    panels = []
    for result, limit in zip(report.results, limits, strict=True):
        earlier = [dated for dated in past if _subject(dated.result) == _subject(result)]
        panels.append(panel_of(result, limit, [Dated(report.suite_run_id, report.started_at, result), *earlier]))
    return Page(summarise(report), overview(report.results, limits) if len(panels) > 1 else None, panels, FILTERS, ())


def _subject(result: Result) -> tuple[str, str, str]:
    return result.repo, result.skill, result.target


def _rows(
    state: Path, result: Result, planned: ComparisonPlan, trials: Sequence[Trial], room: int, *, alone: bool
) -> list[Row]:
    tally = GateTally(planned, trials)
    # By the report, since the gate of an earlier release may have stopped elsewhere.
    counted = {case.case: case.with_skill.trials for case in result.cases if result.verdict != "partial"}
    errors = defaultdict(list)
    for trial in trials:
        if trial.score is None:
            errors[trial.case, trial.arm, trial.trial].append(trial)
    sides: dict[tuple[str, int], dict[str, Side]] = defaultdict(dict)
    retried, cases = set(), {case.name: case for case in planned.cases}
    latest = list(tally.latest.values())
    for trial, (_, detail) in zip(latest, details_of(state, [trial.run_id for trial in latest]), strict=True):
        notes = [
            f"Attempt {lost.attempt} (run {lost.run_id[:8]}) ended in an error: {lost.reason}"
            for lost in errors[trial.case, trial.arm, trial.trial]
            if lost.run_id != trial.run_id
        ]
        if notes:
            retried.add((trial.case, trial.trial))
        if trial.score is not None and trial.trial > counted.get(trial.case, trial.trial):
            notes.append("Not counted: the verdict was reached before this round.")
        sides[trial.case, trial.trial][trial.arm] = side_of(trial, detail, room, notes, cases[trial.case].checks)
    in_order = sorted(
        planned.arms, key=lambda arm: (arm != planned.tested, arm != planned.control)
    )  # The gate's two, side by side.
    arms = {case.name: in_order if case.scored else [planned.tested] for case in planned.cases}
    prompts = {case.name: case.prompt for case in planned.cases}
    group = [] if alone else [one_line(subject(result), 500)]
    return [
        Row(
            id=row_id(subject(result), case, number, among=planned.folder),
            case=one_line(case, 500),
            note=", ".join([f"round {number}", *group]),
            scopes=[*group, case_scope(result, case)],
            filters=_filters(by_arm, planned.tested, retried=(case, number) in retried),
            given=[Passage(heading="Prompt", text=cut(prompts[case], room))] if prompts[case] else (),
            sides=[replace(by_arm.get(arm, _NOT_RUN), arm=printable(arm)) for arm in arms[case]],
        )
        for (case, number), by_arm in sorted(sides.items())
    ]


def _filters(by_arm: dict[str, Side], tested: str, *, retried: bool) -> list[str]:
    statuses = {side.status for side in by_arm.values()}
    keeps = {
        # A control that fails is what a good skill looks like.
        FAILURES: "error" in statuses or (tested in by_arm and by_arm[tested].status == "fail"),
        DIFFER: statuses >= {"pass", "fail"},
        ERRORS: retried or "error" in statuses,
    }
    return [name for name, kept in keeps.items() if kept]
