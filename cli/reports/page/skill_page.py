"""The page of a skill eval: its report, with the trials and the history that the store holds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cli.client import daemon
from cli.reports.page.model import Page, Panel, Passage, Row, Side, row_id
from cli.reports.page.skill_charts import Dated, case_scope, overview, panel_of
from cli.reports.page.trials import cut, rooms_for, side_of, with_work, work_of
from cli.reports.summary import summarise
from cli.reports.text import subject
from cli.text import one_line, printable
from cli.verdicts.plan import ComparisonPlan, PlannedCase, SkillPlan
from cli.verdicts.several_arms import pairs_with_trials
from cli.verdicts.tally import GateTally
from protocol.messages.history import GetSuiteRun
from protocol.messages.reports import GetPastResults
from protocol.records import Trial
from protocol.reports.skills import Result, SkillReport

_NOT_RUN = Side(arm="", status="none", label="not run")

HISTORY_LENGTH = 12
FAILURES, WORSE, ERRORS = FILTERS = ("Failures", "Control did better", "Errors")


class _Draft(NamedTuple):
    """A row that waits to learn how much room it has."""

    row: Row
    has_passed: bool  # Its result.
    case: PlannedCase
    trials: Mapping[str, Trial | None]  # By arm.
    notes: Mapping[str, Sequence[str]]  # By run.
    fails: bool


def skill_page(state: Path, report: SkillReport) -> Page:
    stored = daemon.ask(GetSuiteRun(report.suite_run_id), state)
    pairs = list(pairs_with_trials(msgspec.json.decode(stored.plan, type=SkillPlan), stored.trials))
    past = [
        Dated(found.suite_run_id, found.started_at, found.result)
        for found in daemon.ask(GetPastResults(report.suite_run_id, HISTORY_LENGTH), state)
    ]
    drafts = [
        draft
        for result, (_, planned, trials) in zip(report.results, pairs, strict=True)
        for draft in _drafts(result, planned, trials, alone=len(report.results) == 1)
    ]
    rows = _filled(state, drafts)
    limits = {id(r): planned.rule.max_regression for r, (_, planned, _) in zip(report.results, pairs, strict=True)}
    return bare_skill_page(report, limits, past)._replace(rows=rows)


def bare_skill_page(report: SkillReport, limits: Mapping[int, float] = {}, past: Sequence[Dated] = ()) -> Page:
    """All that needs no daemon. `limits` has each result's max_regression, by its `id`."""
    summary, panels = summarise(report), []
    for section in summary.sections:
        if (result := section.result) is None:
            panels.append(Panel(section, (), (), (), ()))
            continue
        earlier = [dated for dated in past if _subject(dated.result) == _subject(result)]
        history = [Dated(report.suite_run_id, report.started_at, result), *earlier]
        panels.append(panel_of(section, result, limits.get(id(result)), history))
    return Page(summary, overview(summary.sections, limits) if len(panels) > 1 else None, panels, FILTERS, ())


def with_tried_trials(state: Path, page: Page) -> Page:
    """Adds a row for each attempt to the page of a try."""
    stored = daemon.ask(GetSuiteRun(page.summary.suite_run_id), state)
    (planned,) = msgspec.json.decode(stored.plan, type=SkillPlan).measurements
    cases, drafts = {case.name: case for case in planned.cases}, []
    for trial in sorted(stored.trials, key=lambda trial: trial.slot):
        name, filters = one_line(trial.case, 500), [FAILURES] * (not trial.passed)
        key = row_id(trial.case, trial.trial, among=trial.run_id)
        row = Row(id=key, case=name, note=f"trial {trial.trial}", scopes=[name], filters=filters, sides=())
        drafts.append(_Draft(row, False, cases[trial.case], {trial.arm: trial}, {trial.run_id: ()}, not trial.passed))
    return page._replace(filters=[FAILURES], rows=_filled(state, drafts))


def _subject(result: Result) -> tuple[str, str, str]:
    return result.repo, result.skill, result.target


def _drafts(result: Result, planned: ComparisonPlan, trials: Sequence[Trial], *, alone: bool) -> Iterator[_Draft]:
    # By the report, since the gate of an earlier release may have stopped elsewhere.
    counted = {
        (case.case, planned.roles.get(key)): arm.trials
        for case in result.cases
        for key, arm in case.arms().items()
        if result.verdict != "partial"
    }
    errors = defaultdict(list)
    for trial in trials:
        if trial.score is None:
            errors[trial.slot].append(trial)
    rounds: dict[tuple[str, int], dict[str, Trial]] = defaultdict(dict)
    notes = {}
    for trial in GateTally(planned, trials).latest.values():
        rounds[trial.case, trial.trial][trial.arm] = trial
        notes[trial.run_id] = [
            f"Attempt {lost.attempt} (run {lost.run_id[:8]}) ended in an error: {lost.reason}"
            for lost in errors.get(trial.slot, ())
            if lost.run_id != trial.run_id
        ]
        if trial.score is not None and trial.trial > counted.get((trial.case, trial.arm), trial.trial):
            notes[trial.run_id].append("Not counted: the verdict was reached before this round.")
    # The gate's two arms come first, side by side.
    arms = sorted(planned.arms, key=lambda arm: (arm != planned.tested, arm != planned.control))
    cases, group = {case.name: case for case in planned.cases}, [] if alone else [one_line(subject(result), 500)]
    for (case, number), by_arm in sorted(rounds.items()):
        tested, control = by_arm.get(planned.tested), by_arm.get(planned.control)
        keeps = {
            # A control that fails is what a good skill looks like.
            FAILURES: any(t.score is None for t in by_arm.values()) or (tested and not tested.passed),
            WORSE: tested and control and tested.score is not None and tested.score < (control.score or 0),
            ERRORS: any(trial.slot in errors for trial in by_arm.values()),
        }
        row = Row(
            id=row_id(subject(result), case, number, among=planned.folder),
            case=one_line(case, 500),
            note=", ".join([f"round {number}", *group]),
            scopes=[*group, case_scope(result, case)],
            filters=[name for name, kept in keeps.items() if kept],
            sides=(),
        )
        shown = {arm: by_arm.get(arm) for arm in (arms if cases[case].scored else arms[:1])}
        yield _Draft(row, result.verdict == "pass", cases[case], shown, notes, bool(keeps[FAILURES]))


def _filled(state: Path, drafts: Sequence[_Draft]) -> list[Row]:
    """Both arms of a failing row get the larger room, so that they can be compared."""
    drafts = sorted(drafts, key=lambda draft: (not draft.fails, draft.has_passed))
    runs = [(trial, draft) for draft in drafts for trial in draft.trials.values() if trial]
    rooms, sides = rooms_for([draft.fails for _, draft in runs]), {}
    for (trial, draft), work in zip(runs, work_of(state, [trial.run_id for trial, _ in runs]), strict=True):
        side = side_of(trial, rooms[draft.fails], draft.notes[trial.run_id], draft.case.checks)
        sides[trial.run_id, draft.row.id] = with_work(side, *work, rooms[draft.fails])
    return [
        replace(
            row,
            given=[_prompt(case, 2 * rooms[fails])] if case.prompt else (),
            sides=[replace(sides[t.run_id, row.id] if t else _NOT_RUN, arm=printable(a)) for a, t in trials.items()],
        )
        for row, _, case, trials, _, fails in drafts
    ]


def _prompt(case: PlannedCase, room: int) -> Passage:
    heading = "Prompt" if len(case.prompt) <= room else "Prompt (its case's file has all of it)"
    return Passage(heading=heading, text=cut(case.prompt, room))
