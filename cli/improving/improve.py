"""`eval improve`: sets a search up or takes it up again, runs it, and keeps its report."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cli.budget import Budget
from cli.client import Client
from cli.editing.try_report import comparable
from cli.editing.trying import Trier
from cli.editing.working_copy import one_skill
from cli.formats.case import Case
from cli.improving.editor import copied
from cli.improving.patches import WorkingCopy
from cli.improving.report import Improvement, Proved, Request, StoredSearch, TriedEdit, stored_search
from cli.improving.search import Conclusion, DeadEnd, Edit, Halt, Search
from cli.improving.steps import Steps
from cli.improving.workshop import AgentWorkshop, outcome_of
from cli.measuring.evaluation import with_extra_usage
from cli.measuring.session import watched
from cli.planning import targets
from cli.planning.preflight import Preflight
from cli.planning.resume import claim, settled_run
from cli.planning.targets import ChosenAgent
from cli.reports.text import agent_of
from cli.subjects.collisions import trigger_case
from cli.subjects.skill_folder import find_skill_folders
from cli.subjects.subject import Subject, against_absence
from cli.terminal import note
from cli.text import money
from cli.verdicts.stored import UNFINISHED, build_tried
from protocol.config import Config
from protocol.errors import InputError
from protocol.files.trees import Tree, digest
from protocol.messages.history import GetSkillRuns, SaveSuiteRun, TypicalCost
from protocol.records import IMPROVEMENT, SuiteRun, Trial, new_id
from protocol.reports.skills import CheckCount, Move

HELD_OUT = " (held out)"
MOST_STORED_TRIALS = 4  # Of one case.


class Improved(NamedTuple):
    report: Improvement
    outputs: dict[str, str]
    refusal: InputError | None = None  # Of --apply.


async def resumed_search(client: Client, given_id: str) -> StoredSearch:
    stored = await settled_run(client, given_id)
    if stored.suite_run.kind != IMPROVEMENT:
        raise InputError(f"{stored.suite_run.suite_run_id} is not a run of `harness eval improve`")
    return stored_search(stored)


async def improve(client: Client, config: Config, request: Request, before: StoredSearch | None) -> Improved:
    options = request.options
    config = with_extra_usage(config, options)
    found = one_skill(config, options, partial(_with_its_cases, config, request))
    (subject,), (agent,) = found.subjects, found.agents
    editor = targets.resolve_agent(targets.named(config, request.editor), config) if request.editor else agent
    working_copy, budget = WorkingCopy(subject.head), Budget(options.max_cost_usd or config.eval.max_cost_usd)
    stored, identity = await _stored_trials(client, found), _identity(found, editor)
    plan = before or await _new_plan(client, request, found, identity, stored)
    _refuse_if_changed(plan, identity)
    plan = replace(plan, request=request, caps=(*plan.caps, (plan.steps, budget.cap_usd)))

    async def on_step(steps: int) -> None:
        nonlocal plan
        plan = replace(plan, steps=steps, report=replace(plan.report, stopped=True))
        await _save(client, plan)

    await _save(client, plan)
    note(f"Search {plan.report.suite_run_id}. Cost cap: {money(budget.cap_usd)}")
    async with watched(client, budget) as session:
        trier = Trier(session, config, options, found)
        steps = Steps(plan.report.suite_run_id, session, trier, subject, editor, options, on_step)
        cases, head = {case.name: case for case in subject.cases}, subject.head
        first_look = [trial for trial in stored if trial.run_id in plan.stored_trials]
        workshop = AgentWorkshop(steps, plan, working_copy, cases, {head.version: head}, first_look)
        held_out = [name for name in cases if name.endswith(HELD_OUT)]
        seen = [name for name in cases if name not in held_out]
        search = Search(workshop, head.version, seen, held_out, holds_back=request.goal == "trigger" and not held_out)
        for trial in workshop.seen:
            search.outcomes[head.version, trial.case].append(outcome_of(cases[trial.case], trial))
        try:
            conclusion, stopped = await search.run(), False
        except Halt as halt:
            stopped = not isinstance(halt, DeadEnd)
            conclusion = Conclusion("inconclusive" if stopped or search.kept else "unchanged", str(halt))
    edited, refusal = workshop.versions[search.best].files, None
    report = replace(_report(plan, search, workshop), **conclusion._asdict(), stopped=stopped)
    report = replace(report, patch=working_copy.patch(edited))
    if request.apply and report.verdict == "better":
        try:
            working_copy.apply(edited, _files_now(config, request))
            report = replace(report, applied=True)
        except InputError as error:
            refusal = error
    await _save(client, replace(plan, report=report))
    return Improved(report, request.outputs, refusal)


def _files_now(config: Config, request: Request) -> Tree:
    """Without any suite, should one lie in the skill's folder."""
    suites = (request.options.cases, *filter(None, [request.hold_out]))
    first, *others = (find_skill_folders([Path(request.options.paths[0])], config, each)[0].skill for each in suites)
    return {name: file for name, file in first.files.items() if all(name in other.files for other in others)}


def _with_its_cases(config: Config, request: Request, subject: Subject) -> Subject:
    head, held_out = subject.head, list[Case]()
    if head.kind != "a skill":
        raise InputError(f"{head.path} is {head.kind}, and only a skill can be improved")
    if request.hold_out:
        if not Path(request.hold_out).exists():
            raise InputError(f"--hold-out: {request.hold_out} does not exist")
        (folder,) = find_skill_folders([head.folder], config, request.hold_out)
        held_out, files = folder.cases, _files_now(config, request)
        head = head if files == head.files else head.edited(files)
        head = dataclasses.replace(head, own_paths=[*head.own_paths, *folder.suite.files])
    unseen = list(map(_task_of, held_out))
    seen = _for_goal(request, [case for case in subject.cases if _task_of(case) not in unseen])
    hidden = [replace(case, name=case.name + HELD_OUT) for case in _for_goal(request, held_out)]
    if not seen or (request.hold_out and not hidden):
        where = "--hold-out has" if seen else f"{head.name} has{', apart from those held out,' * bool(held_out)}"
        raise InputError(f"{where} no case that checks the work. For a trigger set, use --goal trigger")
    if not hidden and any(case.task for case in seen):
        raise InputError("no twin can be written of a Harbor task, so give other tasks as --hold-out")
    return dataclasses.replace(against_absence(head), cases=[*seen, *hidden], calibration=subject.calibration)


def _task_of(case: Case) -> object:
    return case.prompt.split(), case.scaffold, case.fixtures


def _for_goal(request: Request, cases: Sequence[Case]) -> list[Case]:
    if request.goal == "score":
        return [case for case in cases if case.is_scored]
    asked = [case for case in cases if not case.names_the_skill]
    return [trigger_case(c, expect=c.should_trigger is not False) if c.is_scored else c for c in asked]


def _identity(found: Preflight, editor: ChosenAgent) -> dict[str, str]:
    (subject,), (agent,) = found.subjects, found.agents
    return {
        "the skill": subject.head.digest,
        "the set of other skills": subject.head.others_digest,
        "the set of cases": digest([(case.name, case.version, _task_of(case)) for case in subject.cases]),
        "the target's config": agent.config_hash,
        "the editor's config": editor.config_hash,
        "the judge": found.judge.model if found.judge else "",
    }


def _refuse_if_changed(plan: StoredSearch, identity: dict[str, str]) -> None:
    if changed := [what for what in identity if identity[what] != plan.identity.get(what)]:
        raise InputError(
            f"search {plan.report.suite_run_id} cannot be resumed, since {' and '.join(changed)} changed. "
            f"`harness eval show {plan.report.suite_run_id}` has its patch"
        )


async def _new_plan(
    client: Client, request: Request, found: Preflight, identity: dict[str, str], stored: Sequence[Trial]
) -> StoredSearch:
    (subject,), (agent,) = found.subjects, found.agents
    report = Improvement(
        suite_run_id=await claim(client, new_id()),
        started_at=time.time(),
        skill=subject.head.name,
        target=agent.name,
        goal=request.goal,
        reason=UNFINISHED,
    )
    # A trigger's trial ends early, so others say little of its cost.
    usual = await client.ask(TypicalCost(agent.config_hash)) if request.goal == "score" else None
    by_case = ([trial.run_id for trial in stored if trial.case == case.name] for case in subject.cases)
    latest = tuple(run_id for run_ids in by_case for run_id in run_ids[-MOST_STORED_TRIALS:])
    return StoredSearch(request=request, identity=identity, stored_trials=latest, usd_a_run=usual, report=report)


async def _save(client: Client, plan: StoredSearch) -> None:
    report = plan.report
    suite_run = SuiteRun(
        suite_run_id=report.suite_run_id,
        kind=IMPROVEMENT,
        title=report.skill,
        started_at=report.started_at,
        verdict="partial" if report.stopped else report.verdict,
        cost_usd=report.cost_usd,
        note=f"improve its {report.goal}",
    )
    await client.ask(SaveSuiteRun(suite_run, msgspec.json.encode(plan)))


async def _stored_trials(client: Client, found: Preflight) -> list[Trial]:
    """Of the original, with those of other searches."""
    (subject,), (agent,) = found.subjects, found.agents
    head, target = subject.head, agent.agent.target
    runs = await client.ask(GetSkillRuns(head.repository.name, head.name))
    runs = [replace(run, suite_run=replace(run.suite_run, parent=None)) for run in runs]
    versions = {case.name: case.version for case in subject.cases}
    stored = comparable(runs, versions, (agent.name, target.adapter, target.model))
    checks = {case.name: len(case.graders) for case in subject.cases}
    return [t for t in stored if t.skill_version == head.version and len(t.graders) == checks[t.case]]


def _report(plan: StoredSearch, search: Search, workshop: AgentWorkshop) -> Improvement:
    paid = build_tried(SuiteRun(suite_run_id="", title="", started_at=0), workshop.steps.trials, None)
    proved = None
    if (proof := search.proof) and proof.rounds:
        cases, (old, new) = list(proof.hopes), proof.mean
        proved = Proved(
            cases=cases, pairs=len(proof.rounds) * len(cases), original=old, edited=new, interval=proof.interval
        )
    return replace(
        plan.report,
        agent=agent_of(workshop.seen[-1:]),
        edits=[_tried_edit(edit, search, workshop) for edit in search.edits],
        proof=proved,
        watched=search.watched,
        runs=len(paid.trials),
        cost_usd=paid.cost_usd,
        known_cost_usd=paid.known_cost_usd,
    )


def _tried_edit(edit: Edit, search: Search, workshop: AgentWorkshop) -> TriedEdit:
    tried = TriedEdit(case=edit.case, skill_version=edit.version, reason=edit.reason, dropped=edit.dropped)
    if edit.dropped:
        return tried
    before, after = (workshop.versions[version].files for version in (edit.parent, edit.version))
    taken = copied(before, after, [workshop.cases[name] for name in search.cases])
    return replace(tried, moved=list(_moves(edit, search, workshop.cases[edit.case])), copied=taken)


def _moves(edit: Edit, search: Search, case: Case) -> Iterator[Move]:
    sides = search.outcomes[edit.parent, edit.case], search.outcomes[edit.version, edit.case]
    checks = [grader.asks() for grader in case.graders if grader.counts()] or ["it is loaded only if it should be"]
    for number, check in enumerate(checks):
        before, now = (CheckCount(passed=sum(o.checks[number] >= 1 for o in side), trials=len(side)) for side in sides)
        if abs(rise := now.passed / now.trials - before.passed / before.trials) >= 0.5:
            yield Move(case=edit.case, check=check, direction="rose" if rise > 0 else "fell", before=before, now=now)
