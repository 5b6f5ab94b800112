"""Finds the agents and the judge for a run's subjects, before anything is spent. All that is wrong is told at once."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from cli.grading.judge import Judge
from cli.grading.labels.calibration import find_calibration, wording
from cli.grading.labels.file import question_of as question_for_people
from cli.grading.labels.file import rubric_digest
from cli.planning import targets
from cli.planning.judges import find_judge
from cli.planning.programs import missing_programs
from cli.planning.targets import ChosenAgent
from cli.subjects.candidate import Candidate
from cli.subjects.finding import Found
from cli.subjects.subject import Subject
from cli.verdicts.plan import Options
from protocol.adapters import ADAPTERS
from protocol.agents.machine import find_program
from protocol.config import Config
from protocol.reports.skills import Unmeasured
from protocol.secrets.redaction import Redactor


@dataclass(frozen=True)
class Preflight:
    subjects: Sequence[Subject]
    unmeasured: Sequence[Unmeasured]
    agents: Sequence[ChosenAgent]  # Each subject is measured on each.
    own_agents: Mapping[str, ChosenAgent]  # Of the arms that name their target.
    judge: Judge | None


def preflight(config: Config, options: Options, found: Found, *, with_agents: bool = True) -> Preflight:
    subjects, cases = found.subjects, [case for subject in found.subjects for case in subject.cases]
    # A change that touches no skill passes even where there are no keys, as in a fork's pull request.
    with_agents = with_agents and bool(subjects or options.changed_since is None)
    here = [case for case in cases if not case.runs_in_container(config, no_sandbox=options.no_sandbox)]
    found.problems += [
        f"{subject.head.folder} has no skill in environment/skills/. "
        "To measure one of yours on it, give that skill's folder, and the task as --cases"
        for subject in subjects
        if not (subject.head.skills or subject.head.addon)
    ]
    if not (config.cluster and with_agents):  # Workers look on their own PATH.
        found.problems += [problem for case in here for problem in missing_programs(case)]
    choices, own, agents, judge = list[targets.Choice](), list[targets.Choice](), dict[str, ChosenAgent](), None
    with found.noting_problems():
        if with_agents:
            choices = targets.choose_targets(config, options.targets, options.agents, options.model)
            own = [targets.named(config, arm.target) for subject in subjects for arm in subject.arms if arm.target]
    if not (options.targets or options.agents):  # By default, the control's own target is not compared with itself.
        choices = [choice for choice in choices if choice.name != options.control_agent] or choices
    for choice in (*choices, *own):
        with found.noting_problems():
            agents[choice.name] = targets.resolve_agent(choice, config, in_images=bool(subjects) and not here)
    for arm in (arm for subject in subjects for arm in subject.arms if arm.has_it):
        for name in agents.keys() & ([arm.target] if arm.target else [choice.name for choice in choices]):
            found.problems += _obstacles(arm.candidate, agents[name], runs_here=bool(here) and not config.cluster)
    has_user = with_agents and any(case.user for case in cases)
    if has_user or any(grader.needs_judge for case in cases for grader in case.graders):
        with found.noting_problems():
            judge = find_judge(config, options.judge, choices, options.no_sandbox)
            subjects = [_calibrated(subject, judge.model, found.problems) for subject in subjects]
    found.refuse_if_unready()
    shared, by_arm = [agents[choice.name] for choice in choices], {choice.name: agents[choice.name] for choice in own}
    return Preflight(subjects, found.unmeasured, shared, by_arm, judge)


def _obstacles(candidate: Candidate, agent: ChosenAgent, *, runs_here: bool) -> Iterator[str]:
    """Why the agent cannot be given it. A container or a worker has programs of its own."""
    target, kind = agent.agent.target, candidate.kind
    if candidate.addon is None:
        return
    if kind not in ADAPTERS[target.adapter].takes:
        able = ", ".join(name for name in ADAPTERS if kind in ADAPTERS[name].takes)
        who = agent.name if agent.name == target.adapter else f"{agent.name} ({target.adapter})"
        yield f"{who} cannot be given {kind}, such as {candidate.name}. These agents can: {able}"
    known = {"HOME", *target.env, *agent.secrets, *(target.secret_names() if target.env_file else ())}
    for name, server in candidate.addon.mcp_servers.items():
        for variable in (each for each in server.needed_variables() if each not in known):
            yield (
                f"{candidate.path}: {name} needs ${{{variable}}}, and a trial gets nothing from your shell. "
                "Set it in an [eval_target.*]: a secret in its `env_file` and `secrets_env`, any other in its `env`"
            )
        if runs_here and server.command and "$" not in server.command[0] and not find_program(server.command[0]):
            yield f"{candidate.path}: {name} is started by {server.command[0]}, which is not found, or not executable"


def _calibrated(subject: Subject, judge: str, problems: list[str]) -> Subject:
    found = find_calibration(subject.head.folder, judge)
    if found is None:
        return subject
    if not found.distrusted:  # A calibration speaks of its own rubrics.
        asked = (question_for_people(g, Redactor()) for case in subject.cases for g in case.graders if g.needs_judge)
        fits = all(rubric_digest(question or {}) in found.rubrics for question in asked)
        return dataclasses.replace(subject, calibration=found) if fits else subject
    # It gates nothing, so it is not asked.
    cases = [replace(case, graders=tuple(g for g in case.graders if not g.needs_judge)) for case in subject.cases]
    problems += [
        f"{case.source}: only the judge checks {case.name}, and {judge} has {wording(found)}. "
        "Choose another judge, or fix the rubric and calibrate again"
        for before, case in zip(subject.cases, cases, strict=True)
        if before.is_scored and not case.is_scored
    ]
    return dataclasses.replace(subject, calibration=found, cases=cases)
