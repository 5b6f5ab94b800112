"""A scheduled eval: one suite run for each skill, under one cost cap. The skill that has waited longest goes first.

Each skill's turn is printed as a line of JSON as soon as it is over, so the scheduler has it however this ends.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import msgspec
import trio
from msgspec.structs import replace

from cli.budget import Budget
from cli.client.connection import open_client
from cli.engine.evaluate import evaluate
from cli.planning.preflight import Preflight, preflight
from cli.planning.resume import claim
from cli.planning.skill_eval import plan_skill_eval
from cli.statistics import TOLERANCE
from cli.subjects.finding import Found
from cli.subjects.skill_folder import SkillFolder, find_skill_folders
from cli.subjects.subject import Subject
from cli.verdicts.plan import Options
from protocol.config import Config
from protocol.errors import HarnessError, InputError, describe
from protocol.messages.operations import GetLastTurns, ScheduledSkill
from protocol.records import new_id


async def take_turns(state: Path, config: Config, options: Options) -> None:
    ready, interrupt = dict(_measurable(config, options)), trio.Event()
    async with open_client(state) as client:
        last = {turn.folder: turn for turn in await client.ask(GetLastTurns())}
    places = {folder: place for place, folder in enumerate(last)}
    budget, costs = Budget(options.max_cost_usd or config.eval.max_cost_usd), list[float]()
    async with trio.open_nursery() as nursery:
        await nursery.start(_set_on_signal, interrupt)
        for folder in sorted(ready, key=lambda folder: places.get(str(folder), -1)):
            turn = ScheduledSkill(skill=folder.name, folder=str(folder), verdict="waiting")
            # Money is not put into a skill that it is unlikely to decide.
            likely = last[turn.folder].cost_usd if turn.folder in last else fmean(costs or [0])
            if not (interrupt.is_set() or budget.exhausted) and (not costs or likely <= budget.left_usd + TOLERANCE):
                chosen = replace(options, paths=(turn.folder,), max_cost_usd=budget.left_usd)
                turn = await _take(turn, ready[folder], state, config, chosen, budget, interrupt, is_first=not costs)
                costs += [turn.cost_usd] * bool(turn.suite_run_id)
            _tell(turn)
        nursery.cancel_scope.cancel()


def _measurable(config: Config, options: Options) -> Iterator[tuple[Path, Preflight]]:
    """The skills that have cases. One that cannot run is told of, and stops no other."""
    folders, taken = list[SkillFolder](), list[Subject]()
    for path in map(Path, options.paths):
        with _telling_of_errors(path):
            folders += find_skill_folders([path], config)
    for folder in folders:
        with _telling_of_errors(folder.folder):
            if folder.cases and not folder.skill.retired:
                alone = Found()
                alone.add_skills([folder])
                found = preflight(config, options, alone)
                if not any(other.is_repeated_by(found.subjects[0]) for other in taken):
                    taken += found.subjects
                    yield folder.folder, found


@contextmanager
def _telling_of_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        _tell(ScheduledSkill(skill=folder.name, folder=str(folder), verdict="error", reason=str(error)))


async def _take(
    turn: ScheduledSkill,
    found: Preflight,
    state: Path,
    config: Config,
    options: Options,
    budget: Budget,
    interrupt: trio.Event,
    *,
    is_first: bool,
) -> ScheduledSkill:
    before = budget.spent_usd
    try:
        async with open_client(state) as client:
            experiment = await plan_skill_eval(client, config, options, found, await claim(client, new_id()))
            turn = replace(turn, suite_run_id=experiment.suite_run.suite_run_id, is_used_up=is_first)
            _tell(replace(turn, verdict="partial", reason="it was ended"))  # Stands if nothing more is heard of it.
            report = await evaluate(experiment, client, budget, lambda event: None, interrupt)
    except* HarnessError as errors:
        turn = replace(turn, verdict="error", reason=describe(errors), cost_usd=budget.spent_usd - before)
    else:
        is_decided = report.verdict != "partial"
        turn = replace(
            turn,
            verdict="waiting" if report.capped and not (is_decided or is_first) else report.verdict,
            reason=report.reason,
            cost_usd=report.known_cost_usd,
            # The first had all the money and time. If that was not enough, it must not hold up the others for good.
            is_used_up=is_decided or is_first,
        )
    return turn


def _tell(turn: ScheduledSkill) -> None:
    print(msgspec.json.encode(turn).decode(), flush=True)


async def _set_on_signal(interrupt: trio.Event, task_status: trio.TaskStatus[None]) -> None:
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        task_status.started()
        async for _ in signals:
            interrupt.set()
