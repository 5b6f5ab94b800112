"""Where a case's trials run: in this machine's sandbox, or in a container. Each place is tried once, at no cost."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from cli.formats.case import Case
from cli.planning.containers.images import Images
from cli.planning.planner import Planner
from cli.planning.programs import tools_version
from cli.planning.targets import ChosenAgent
from cli.subjects.subject import Subject
from protocol.adapters import ADAPTERS
from protocol.errors import InputError
from protocol.messages.containers import CONTAINER
from protocol.messages.runs import Isolation, Prepare, Readiness
from protocol.skills import Skill


@dataclass(frozen=True)
class Place:
    isolation: Isolation
    ready: Readiness
    agent: ChosenAgent | None  # With its paths there.
    tools: object  # Stands for the programs that a trial finds there.

    def with_own_skills(self) -> Isolation:
        """A Harbor task's image as it was built, with none of its skills hidden."""
        container = self.isolation.container
        return replace(self.isolation, container=container and replace(container, hidden=()))


class Places:
    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self._images = Images(planner.config.container)
        self._ready: dict[object, Readiness] = {}

    async def of(self, subject: Subject, agent: ChosenAgent | None, isolation: Isolation) -> dict[str, Place]:
        """By case."""
        skills = [skill for folder in subject.candidates for skill in folder.skills]
        beside = subject.head.hidden_in_image
        return {case.name: await self.of_case(case, agent, isolation, skills, beside) for case in subject.cases}

    async def of_case(
        self,
        case: Case,
        agent: ChosenAgent | None,
        isolation: Isolation,
        tested: Sequence[Skill] = (),
        beside: Sequence[str] = (),
    ) -> Place:
        if not case.runs_in_container(self.planner.config, no_sandbox=self.planner.no_sandbox):
            return await self._here(agent, isolation)
        if isolation.cluster:
            raise InputError(f"{case.source}: a case in a container cannot run on a [cluster]")
        if agent and ADAPTERS[agent.agent.target.adapter].needs_paths:
            raise InputError(f"{case.source}: {agent.name} is a part of Harness, and cannot run in a container")
        target = agent.agent.target if agent else None
        container, target, tools = await self._images.furnish(case, target, tested, beside)
        isolation = replace(isolation, container=container, programs=(), expose=())
        moved = dataclasses.replace(agent, agent=replace(agent.agent, target=target)) if agent and target else None
        if (key := (agent and agent.name, container)) not in self._ready:
            request = Prepare(isolation, CONTAINER, moved.agent if moved else None)
            self._ready[key] = await self.planner.client.ask(request)
        return Place(isolation, self._ready[key], moved, tools)

    async def _here(self, agent: ChosenAgent | None, isolation: Isolation) -> Place:
        if (key := agent and agent.name) not in self._ready:
            self._ready[key] = await self.planner.prepare(isolation, agent)
        tools = tools_version(isolation.path, (*isolation.programs, *isolation.expose))
        return Place(isolation, self._ready[key], agent, tools)
