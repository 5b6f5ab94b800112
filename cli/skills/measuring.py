"""Fills an audit's gaps under one cost cap, for `--measure` and for the schedule.

Each skill on each target gets a suite run of its own. Where to go on is worked out from their stored results.
"""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from cli.budget import Budget
from cli.client import Client
from cli.client.connection import open_client
from cli.measuring.session import Session, watched
from cli.planning.experiment import Experiment
from cli.planning.preflight import preflight
from cli.planning.resume import claim, resumed, stored_run
from cli.planning.skill_eval import plan_skill_eval
from cli.planning.targets import Choice, resolve_agent
from cli.skills.advice import Audited, is_worth_more_trials
from cli.skills.audit import Library, Model
from cli.subjects.finding import Found
from cli.subjects.skill_folder import SkillFolder
from cli.verdicts.plan import Options
from protocol.config import Config
from protocol.errors import HarnessError, InputError, describe
from protocol.messages.operations import ScheduledSkill
from protocol.messages.reports import GetLifts, StoredLift
from protocol.records import known_spend, new_id

RESUMED_WITHIN_SECONDS = 14 * 86400
USUAL_CASES = 20  # A suite of fewer takes about as many runs to decide.
BEGUN, MISSING, OPEN, SETTLED, FAILING = range(5)  # The order in which they are paid for.

Tell = Callable[[ScheduledSkill], None]


class Gap(NamedTuple):
    rank: tuple[int, float]
    row: Audited
    folder: SkillFolder
    choice: Choice
    unfinished: str | None  # The suite run to go on with.
    is_repeat: bool  # Stored trials would add nothing, or may be of the model before.

    @property
    def turn(self) -> ScheduledSkill:
        return ScheduledSkill(skill=self.row.skill, folder=self.row.folder, target=self.choice.name, verdict="waiting")


def gaps(library: Library, choices: Sequence[Choice], *, rechecks: bool) -> list[Gap]:
    """The most valuable first. With `rechecks`, the settled ones follow, starting with the oldest result."""
    distinct = dict[object, tuple[Audited, SkillFolder]]()
    for row, files in zip(library.rows, library.skills, strict=True):
        if row.cases and not files.is_retired:
            distinct.setdefault((row.skill, row.skill_version), (row, files.folder))  # A copy is paid for once.
    found = (_gap(library, row, folder, choice) for row, folder in distinct.values() for choice in choices)
    return sorted((gap for gap in found if rechecks or gap.rank[0] != SETTLED), key=lambda gap: gap.rank)


def _gap(library: Library, row: Audited, folder: SkillFolder, choice: Choice) -> Gap:
    model = Model(choice.target.adapter, choice.target.model)
    results, lift = library.current(row, model), library.lift(row, model)
    decided = [each for each in results if each.result.verdict != "partial"]
    begun = results[0] if results and results[0].result.verdict == "partial" else None
    begun = begun if begun and time.time() - begun.ended_at < RESUMED_WITHIN_SECONDS else None
    # The context that it has taken, for each dollar that a verdict is likely to cost.
    value = (row.prompt_tokens or 0) * max(1, library.runs) + (row.load_tokens or 0) * max(1, row.loaded)
    rank = MISSING, -value * (1 + bool(row.fell)) / max(USUAL_CASES, row.cases)
    if begun and _is_failing(begun):
        rank = FAILING, begun.ended_at
    elif begun and begun.result.runs:
        rank = BEGUN, begun.started_at
    elif lift and is_worth_more_trials(lift) and not decided[0].result.doubt:
        rank = OPEN, rank[1]
    elif decided:
        rank = SETTLED, decided[0].ended_at
    is_repeat = any(each.skill_version == row.skill_version for each in row.lifts) or bool(decided)
    return Gap(rank, row, folder, choice, begun.suite_run_id if begun else None, is_repeat)


def _is_failing(begun: StoredLift) -> bool:
    """One whose runs end in errors must not hold up the others."""
    return 2 * begun.result.errors > begun.result.runs


async def measure_gaps(
    state: Path, config: Config, options: Options, library: Library, choices: Sequence[Choice], tell: Tell | None
) -> list[ScheduledSkill]:
    """`tell` is the schedule's. It hears of each turn at once, so that it has them however this ends."""
    for choice in choices if tell is None else ():  # A missing login is said once, and not for every skill.
        resolve_agent(choice, config, in_images=True)
    budget = Budget(options.max_cost_usd or config.eval.max_cost_usd)
    async with open_client(state) as client, watched(client, budget) as session:
        return await take_turns(session, config, options, library, choices, tell)


async def take_turns(
    session: Session, config: Config, options: Options, library: Library, choices: Sequence[Choice], tell: Tell | None
) -> list[ScheduledSkill]:
    turns = {(turn.folder, turn.target): turn for turn in _broken(library)}
    is_nightly, tell, is_over = tell is not None, tell or (lambda turn: None), False
    for turn in turns.values():
        tell(turn)
    while not is_over:
        # One that has had its turn gets another only while its answer is open.
        due = [
            gap
            for gap in gaps(library, choices, rechecks=is_nightly)
            if not (had := turns.get((gap.row.folder, gap.choice.name)))
            or (gap.rank[0] == OPEN and had.verdict in ("fail", "inconclusive") and had.cost_usd)
        ]
        is_over = not due
        for gap in due:
            key, turn = (gap.row.folder, gap.choice.name), gap.turn
            if not is_over:
                turn = await _take(gap, session, config, options, tell)
                is_over = turn.verdict == "waiting" or session.budget.exhausted or session.interrupt.is_set()
            if turn.suite_run_id or key not in turns:
                turns[key] = replace(turn, cost_usd=turn.cost_usd + turns.get(key, gap.turn).cost_usd)
                tell(turns[key])
        stored = await session.client.ask(GetLifts(tuple(each.row.skill for each in library.skills)))
        library = dataclasses.replace(library, stored=stored)
    return list(turns.values())


def _broken(library: Library) -> Iterator[ScheduledSkill]:
    for row, _, _, is_retired, problem in library.skills:
        if problem and not is_retired:
            yield ScheduledSkill(skill=row.skill, folder=row.folder, verdict="error", reason=problem)


async def _take(gap: Gap, session: Session, config: Config, options: Options, tell: Tell) -> ScheduledSkill:
    turn, before, names = gap.turn, session.budget.spent_usd, (gap.choice.name,)
    options = replace(
        options,
        paths=(gap.row.folder,),
        targets=() if gap.choice.from_shell else names,
        agent=names if gap.choice.from_shell else (),
        model=options.model if gap.choice.from_shell else None,
        max_cost_usd=session.budget.cap_usd,  # What is left tonight must not shrink the test, which can go on later.
        fresh=gap.is_repeat,
    )
    try:
        experiment = await _planned(gap, session.client, config, options)
        turn = replace(turn, suite_run_id=experiment.suite_run.suite_run_id)
        tell(replace(turn, verdict="partial", reason="it was ended"))  # Stands if nothing more is heard of it.
        report = await session.run(experiment)
    except* HarnessError as errors:
        turn = replace(turn, verdict="error", reason=describe(errors))
    else:
        # If the whole cap pays for no trial, waiting would not help.
        waits = report.verdict == "partial" and report.capped and session.budget.spent_usd > 0
        turn = replace(turn, verdict="waiting" if waits else report.verdict, reason=report.reason)
    return replace(turn, cost_usd=session.budget.spent_usd - before)


async def _planned(gap: Gap, client: Client, config: Config, options: Options) -> Experiment:
    subjects = Found()
    subjects.add_skills([gap.folder], alone=options.alone)
    found = preflight(config, options, subjects)
    if gap.unfinished:
        with suppress(InputError):  # Something has changed since, so it starts again.
            stored, before = await stored_run(client, gap.unfinished)
            cap = known_spend(stored.trials) + (options.max_cost_usd or 0)
            experiment = await plan_skill_eval(
                client, config, replace(options, max_cost_usd=cap), found, gap.unfinished
            )
            return resumed(experiment, stored, before)
    return await plan_skill_eval(client, config, options, found, await claim(client, new_id()))
