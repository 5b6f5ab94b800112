"""Tries a case's graders with no agent: an idle one must fail the case, and its solution must pass."""

from collections.abc import Sequence
from contextlib import nullcontext

import trio

from cli.cases.review import ReviewNote, review
from cli.client import DaemonGone
from cli.client.connection import open_client
from cli.engine.pace import LOW
from cli.formats.case import Case
from cli.grading.graders.base import Evidence
from cli.planning.places import Places
from cli.planning.planner import Planner
from cli.planning.programs import missing_programs
from cli.planning.solutions import IDLE_RUN, brief, marks, solution_failures, tried_on_solution
from cli.statistics import TOLERANCE
from cli.subjects.candidate import Candidate
from cli.subjects.subject import against_absence
from protocol.config import Config
from protocol.errors import DaemonError, Missing
from protocol.messages.history import GetSkillRuns
from protocol.messages.runs import Inspect, WorkspaceSpec
from protocol.records import Detail, Record
from protocol.system import locations

MOST_REPEATS, REPEAT_SECONDS = 8, 3


class Checked(Record, frozen=True, kw_only=True):
    skill: str
    case: str
    file: str
    problems: list[str]
    not_applied: tuple[str, ...]
    readings: tuple[str, ...]
    has_solution: bool  # And a file or command grader to try on it.
    notes: list[ReviewNote]


def check_cases(config: Config, subjects: Sequence[Candidate], *, no_sandbox: bool) -> list[Checked]:
    return trio.run(_check_cases, config, subjects, no_sandbox)


async def _check_cases(config: Config, subjects: Sequence[Candidate], no_sandbox: bool) -> list[Checked]:
    cases = [(subject, case) for subject in subjects for case in subject.cases]
    if not cases:
        return []
    results: dict[int, Checked] = {}
    workers, loopback = trio.CapacityLimiter(config.eval.concurrency or LOW), trio.Lock()
    async with open_client(locations.state_dir()) as client:
        planner = Planner(client, config, no_sandbox=no_sandbox)
        places = Places(planner)
        where = {
            subject: await places.of(against_absence(subject), None, planner.isolation(against_absence(subject), None))
            for subject in subjects
        }
        past = {subject: await client.ask(GetSkillRuns(subject.repository.name, subject.name)) for subject in subjects}

        async def check(number: int, subject: Candidate, case: Case) -> None:
            async with workers:
                place = where[subject][case.name]
                isolation = place.with_own_skills() if case.task else place.isolation
                spec = planner.workspace(case, isolation, place.ready.sandbox, {})
                missing = [] if isolation.container else missing_programs(case)
                async with loopback if spec.shares_loopback and not config.eval.concurrency else nullcontext():
                    problems = missing or await (_task_problems if case.task else problems_of)(planner, case, spec)
            results[number] = Checked(
                skill=subject.name,
                case=case.name,
                file=str(case.source),
                problems=problems,
                not_applied=case.as_run(config, no_sandbox=no_sandbox).not_applied,
                readings=case.readings,
                has_solution=bool(tried_on_solution(case)),
                notes=list(review(case, [trial for run in past[subject] for trial in run.trials])),
            )

        async with trio.open_nursery() as nursery:
            for number, (subject, case) in enumerate(cases):
                nursery.start_soon(check, number, subject, case)
    return [results[number] for number in sorted(results)]


async def problems_of(planner: Planner, case: Case, spec: WorkspaceSpec) -> list[str]:
    client, counted = planner.client, [grader for grader in case.graders if grader.counts()]

    async def is_steady(*, solved: bool) -> bool:
        """Whether its commands answer alike on the same files. Quick ones are tried more often."""
        commands = [grader for grader in counted if grader.probes().commands]
        answers, deadline = set[tuple[bool, ...]](), trio.current_time() + REPEAT_SECONDS
        for tries in range(MOST_REPEATS if commands else 0):
            if len(answers) > 1 or (tries > 1 and trio.current_time() > deadline):
                break
            answers.add(tuple(mark.passed for mark in await marks(client, case, commands, spec, solved=solved)))
        return len(answers) < 2

    problems = []
    try:
        steady = await is_steady(solved=False)
        by_code = [grader for grader in counted if not grader.needs_judge and not grader.needs_shell]
        idle = zip(by_code, await marks(client, case, by_code, spec, solved=False), strict=True)
        earned = sum(grader.weight for grader, mark in idle if mark.passed)
        if counted and earned >= case.threshold * sum(grader.weight for grader in counted) - TOLERANCE:
            problems.append("it passes on the untouched scaffold, so an agent that does nothing passes too")
        if tried_on_solution(case):
            steady = steady and await is_steady(solved=True)
            problems += await solution_failures(client, case, spec)
        if not steady:
            problems.append("a command grader answers differently on the same files, so its grades are partly chance")
    except DaemonGone:
        raise
    except (DaemonError, Missing) as error:
        problems.append(brief(str(error)))
    return problems


async def _task_problems(planner: Planner, case: Case, spec: WorkspaceSpec) -> list[str]:
    """A Harbor task must give 0 for nothing, and 1 for its own solution."""
    problems, (reward,) = [], case.graders
    tries = [("nothing", None, 0), *([("solution/solve.sh", planner.offer(case.solution), 1)] if case.solution else [])]
    for name, overlay, expected in tries:
        try:
            found = await planner.client.ask(Inspect(workspace=spec, probes=reward.probes(), overlay=overlay))
            mark = await reward.grade(Evidence(case.prompt, IDLE_RUN, Detail(), found))
        except DaemonGone:
            raise
        except (DaemonError, Missing) as error:
            problems.append(f"after {name}: {brief(str(error))}")
            continue
        if found and abs((mark.score or 0) - expected) > TOLERANCE:
            failed = next((each for each in found.commands if each.exit_code != 0), found.commands[-1])
            said = f": {brief(failed.output[-400:])}" if expected else ""
            problems.append(f"the reward for {name} is {mark.score:g}, and should be {expected}{said}")
    return problems
