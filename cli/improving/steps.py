"""A search's steps, each a try on the one engine. A step that the store has is not paid for again."""

import dataclasses
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec.structs import replace

from cli.editing.trying import Trier
from cli.formats.case import Case
from cli.grading.graders import parse_grader
from cli.improving.editor import with_own_examples
from cli.improving.search import Halt
from cli.measuring.session import Session
from cli.planning.experiment import Comparison, Experiment, Task
from cli.planning.planner import trial_template
from cli.planning.resume import settled_run
from cli.planning.targets import ChosenAgent
from cli.subjects.candidate import Candidate
from cli.subjects.subject import Subject
from cli.terminal import note as say
from cli.verdicts.plan import Options, SkillPlan
from cli.verdicts.stored import build_tried
from protocol.errors import InputError
from protocol.files.trees import LITTER, Tree, digest
from protocol.messages.history import GetChanges, GetRun
from protocol.messages.treatments import Treatment
from protocol.records import TRY, SuiteRun, Trial, known_spend
from protocol.reports.skills import Tried

Role = Literal["editor", "writer"]


class Left(NamedTuple):
    """What an editor or a writer left."""

    files: Tree
    message: str
    fault: str | None


@dataclasses.dataclass
class Steps:
    parent: str
    session: Session
    trier: Trier
    subject: Subject
    editor: ChosenAgent  # It writes the twins too.
    options: Options
    on_step: Callable[[int], Awaitable[None]]  # Hears how many have begun, before each that is not stored whole.
    trials: list[Trial] = dataclasses.field(default_factory=list)  # Every attempt of every step so far.
    taken: int = 0

    async def try_version(
        self, candidate: Candidate, trials: Mapping[str, int], cases: Sequence[Case], note: str, news: str
    ) -> list[Trial]:
        suite_run_id = self._next_id(candidate.digest, dict(trials))
        return await self._take(await self.trier.plan(suite_run_id, candidate, trials, note, cases), news)

    async def ask(self, role: Role, prompt: str, files: Tree, news: str) -> Left:
        """One run on these files, with no skill. It can read neither the user's repository nor its suite."""
        client = self.session.client
        (trial,) = await self._take(await self._plan_for(role, prompt, files, self._next_id(role, files)), news)
        detail, changes = (await client.ask(GetRun(trial.run_id))).detail, await client.ask(GetChanges(trial.run_id))
        if not trial.graders:
            return Left(files, "", f"the {role} did not finish: {trial.reason or trial.outcome}")
        if not (detail and changes):
            raise Halt(f"the {role}'s files have expired")
        written = {name: file for name, file in changes.written.items() if _is_meant(name)}
        for name in filter(_is_meant, changes.altered):
            if not (file := name in files and name in written and with_own_examples(written[name], files[name])):
                return Left(files, detail.final, f"{name} holds a secret, or is too large to keep")
            written[name] = file
        gone = tuple(f"{name}/" for name in changes.deleted)
        kept = {name: file for name, file in files.items() if not f"{name}/".startswith(gone)}
        return Left(kept | written, detail.final, None)

    def _next_id(self, *asked: object) -> str:
        self.taken += 1
        return digest((self.parent, self.taken, asked))[:16]

    async def _take(self, experiment: Experiment, news: str) -> list[Trial]:
        """Gives the scored trials, in the order of their slots."""
        session, earlier = self.session, list[Trial]()
        with suppress(InputError):  # It has not begun.
            earlier = (await settled_run(session.client, experiment.suite_run.suite_run_id)).trials
        session.budget.charge(known_spend(earlier))
        slots, suite_run = experiment.comparisons[0].slots or (), replace(experiment.suite_run, parent=self.parent)
        if set(slots) <= {trial.slot for trial in earlier if trial.score is not None}:
            tried = build_tried(suite_run, earlier, None)
        elif session.interrupt.is_set():
            tried = build_tried(suite_run, earlier, "it was interrupted")
        else:
            await self.on_step(self.taken)
            say(news)
            report = await session.run(dataclasses.replace(experiment, suite_run=suite_run, earlier=earlier))
            assert isinstance(report, Tried)
            tried = report
        self.trials += tried.trials
        scored = {trial.slot: trial for trial in tried.trials if trial.score is not None}
        if not set(slots) <= scored.keys():
            raise Halt(tried.reason)
        return [scored[slot] for slot in slots]

    async def _plan_for(self, role: Role, prompt: str, files: Tree, suite_run_id: str) -> Experiment:
        places, agent, source = self.trier.places, self.editor, self.subject.head.folder
        planner, finishes = places.planner, parse_grader({"type": "max_turns", "n": 10**6}, source, role)
        case = Case(
            name=role, source=source, prompt=prompt, graders=(finishes,), scaffold=files, env={"HARNESS_ROLE": role}
        )
        place = await places.of_case(case, agent, planner.isolation(self.subject, agent))
        target = agent.agent.target
        spec = planner.workspace(case, place.isolation, place.ready.sandbox, target.env, target.adapter, target)
        # With no hash, its cost says nothing of what a trial on that target costs.
        template = replace(trial_template(suite_run_id, case, agent, place.ready), arm=TRY, config_hash="")
        nothing, name = Treatment(catalog=planner.offer({})), f"improve/{self.subject.head.name}/{role}"
        request = planner.request(name, template, case, place.agent or agent, spec, nothing)
        task, cap = Task(case, planner.graders(case), template, request, spec), self.session.budget.cap_usd
        return Experiment(
            suite_run=SuiteRun(suite_run_id=suite_run_id, kind=TRY, title=name, started_at=time.time()),
            plan=SkillPlan(options=self.options, measurements=(), max_cost_usd=cap),
            comparisons=[Comparison(0, {(role, TRY): task}, slots=[(role, TRY, 1)])],
            concurrency=1,
            max_cost_usd=cap,
            secrets=agent.secrets,
        )


def _is_meant(name: str) -> bool:
    """Agents and their tools leave files of their own."""
    return LITTER.isdisjoint(name.split("/")) and not name.startswith(".")
