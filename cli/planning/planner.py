"""Turns cases and a target into the requests that trials are made of."""

import glob
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import asdict, replace

from cli.client import Client
from cli.formats.case import USUAL_MAX_REPLIES, Case
from cli.grading.grade import GraderSet
from cli.grading.judge import Judge
from cli.grading.simulated_user import INSTRUCTIONS
from cli.planning import targets
from cli.planning.programs import tools_version
from cli.planning.targets import ChosenAgent
from cli.subjects.subject import Subject
from protocol.adapters import ADAPTERS
from protocol.adapters.base import USER_SERVER, USER_TOOL
from protocol.config import Config
from protocol.config.targets import Target
from protocol.errors import InputError
from protocol.files.trees import Tree, digest
from protocol.messages.control import Upload
from protocol.messages.runs import Caps, Isolation, Prepare, Readiness, RunTrial, WorkspaceSpec
from protocol.messages.stand_ins import StandIn, StandInTool
from protocol.messages.treatments import Treatment
from protocol.records import Trial
from protocol.system.confinement import Limits, stricter

TRIGGER_TURNS = 8  # Of real runs that load a skill, 96 in 100 have done so by then, at about a third of their cost.


@dataclass(frozen=True)
class Planner:
    client: Client
    config: Config
    judge: Judge | None = None
    no_sandbox: bool = False
    _without_own_loopback: set[str] = field(default_factory=set, init=False)  # Of the back ends that were tried.
    _digests: dict[int, tuple[object, str]] = field(default_factory=dict, init=False)

    async def prepare(self, isolation: Isolation, agent: ChosenAgent | None) -> Readiness:
        backend = "none" if self.no_sandbox else self.config.eval.sandbox
        ready = await self.client.ask(Prepare(isolation, backend, agent.agent if agent else None))
        if not ready.has_own_loopback:
            self._without_own_loopback.add(ready.sandbox)
        return ready

    def isolation(self, subject: Subject, agent: ChosenAgent | None) -> Isolation:
        versions = subject.candidates
        roots = [version.repository.root for version in versions]
        own = [path for version in versions for path in version.own_paths]
        programs = [argv[0] for case in subject.cases for argv in case.commands if os.path.isabs(argv[0])]
        programs += [program for version in versions if version.addon for program in version.addon.programs]
        hidden = [*roots, *(version.folder for version in versions)]
        sealed = [*own, *(root / ".git" for root in roots), *(path for v in versions for path in v.suite.files)]
        return targets.isolation(self.config, agent, programs=dict.fromkeys(programs), hidden=hidden, sealed=sealed)

    def workspace(
        self,
        case: Case,
        isolation: Isolation,
        backend: str,
        env: Mapping[str, str],
        adapter: str | None = None,
        target: Target | None = None,
    ) -> WorkspaceSpec:
        mirrors = self.config.container.allow_hosts if isolation.container else ()
        network = stricter(case.network, self.config.eval.network, target.network if target else None)
        allowed = (*case.allow_hosts, *self.config.eval.allow_hosts, *(target.allow_hosts if target else ()))
        return WorkspaceSpec(
            isolation=isolation,
            backend=backend,
            scaffold=self.offer(case.scaffold),
            fixtures=self.offer(case.fixtures),
            checks=self.offer(case.checks),
            project_files=ADAPTERS[adapter].project_files if adapter else (),
            may_edit=(
                *case.may_edit,
                *map(glob.escape, (*(case.solution or ()), *case.deleted_by_solution)),
                *_asked_for(case),
            ),
            setup=case.setup,
            setup_once=case.setup_once and not isolation.container,  # There it can change more than its folders.
            env={**case.env, **env},
            seconds=max(case.timeout_seconds or 0, self.config.eval.timeout_seconds),
            network=network,
            is_foreign=case.is_foreign,
            shares_loopback=network == "host" or backend in self._without_own_loopback,
            allow_hosts=(*allowed, *mirrors),
            deny_hosts=(*case.deny_hosts, *self.config.eval.deny_hosts, *(target.deny_hosts if target else ())),
            limits=self.limits(case),
            keep_running=case.keep_running,
        )

    def request(
        self, name: str, template: Trial, case: Case, agent: ChosenAgent, spec: WorkspaceSpec, treatment: Treatment
    ) -> RunTrial:
        target = agent.agent.target
        if (case.replies or case.user) and target.args_to_continue() is None:
            key = "user" if case.user else "replies"
            *able, last = (name for name in ADAPTERS if ADAPTERS[name].continue_args)
            raise InputError(
                f"{case.source}: {case.name} has `{key}`, and {agent.name} cannot continue a "
                f"conversation. {', '.join(able)} and {last} can, and so can a jsonl target with `continue_args`"
            )
        stand_ins = {name: one for name, one in case.stand_ins.items() if treatment.is_plugin or not one.of_plugin}
        if stand_ins and "MCP servers" not in ADAPTERS[target.adapter].takes:
            raise InputError(f"{case.source}: it has stand-ins for MCP servers, and {agent.name} takes no such server")
        if case.user and ADAPTERS[target.adapter].answer_questions:
            stand_ins[USER_SERVER] = StandIn(tools={USER_TOOL: StandInTool(answer="")})  # The user answers it.
        is_told = case.names_the_skill and not treatment.withheld
        return RunTrial(
            name=name,
            trial=template,
            agent=agent.agent,
            prompt=f"Use the {template.skill} skill. {case.prompt}" if is_told else case.prompt,
            replies=case.replies,
            user=case.user or "",
            max_replies=case.max_replies or USUAL_MAX_REPLIES,
            caps=replace(self.caps(case), cost_usd=target.max_cost_usd, tokens=target.max_tokens),
            workspace=spec,
            probes=GraderSet(case.graders).probes,
            until_loaded=bool(template.skill) and case.only_asks_about_loading and not treatment.has_addon,
            until_turns=TRIGGER_TURNS if template.skill and not (case.is_scored or case.max_turns) else None,
            treatment=replace(treatment, stand_ins=stand_ins),
        )

    def offer(self, tree: Tree) -> str:
        return self.client.offer(Upload(self._once(tree, lambda: digest(tree)), tree))

    def graders(self, case: Case) -> GraderSet:
        named = [word for argv in case.commands for word in argv if os.path.isabs(word) and os.path.isfile(word)]
        checks = digest(case.checks)
        if named or case.may_edit or case.solution:
            checks = digest((checks, tools_version("", named), case.may_edit, sorted(case.solution or ())))
        judge = f"{self.judge.model} at {self.judge.place}" if self.judge else ""
        return GraderSet(case.graders, case.threshold, checks, judge)

    def caps(self, case: Case) -> Caps:
        defaults = self.config.eval
        turns = None if case.task else case.max_turns or defaults.max_turns
        return Caps(seconds=case.timeout_seconds or defaults.timeout_seconds, turns=turns)

    def limits(self, case: Case) -> Limits:
        return Limits(**{key: getattr(case, key) or getattr(self.config.eval, key) for key in Limits.__struct_fields__})

    def inputs(self, case: Case) -> str:
        """A digest of all that the case gives the agent."""
        return self._once(case, lambda: self._inputs(case))

    def conditions(self, case: Case) -> str:
        """Its inputs, with the model that plays its user."""
        inputs = self.inputs(case)
        if case.user and self.judge:
            return digest((inputs, self.judge.model, self.judge.place, INSTRUCTIONS))
        return inputs

    def _once(self, of: object, work_out: Callable[[], str]) -> str:
        """A case's files can be large, and every arm asks for their digest. Holding `of` keeps its id unique."""
        if id(of) not in self._digests:
            self._digests[id(of)] = of, work_out()
        return self._digests[id(of)][1]

    def _inputs(self, case: Case) -> str:
        caps = asdict(self.caps(case)) | {"suite_usd": None}  # As in the digests of released stores.
        given = digest((case.prompt, case.scaffold, case.fixtures, case.setup, caps, *case.replies))
        if any(more := (case.env, case.setup_once, case.stand_ins, case.names_the_skill)):
            given = digest((given, more))
        if case.user:
            given = digest((given, case.user, case.max_replies or USUAL_MAX_REPLIES))
        # The defaults add nothing, so that runs from before these keys can still be graded again.
        usual = self.config.eval
        reach = stricter(case.network, usual.network), (*case.allow_hosts, *usual.allow_hosts)
        if denied := (*case.deny_hosts, *usual.deny_hosts):
            given = digest((given, denied))
        confinement = (*reach, case.keep_running, self.limits(case))
        return given if confinement == ("public", (), False, Limits()) else digest((given, confinement))


def _asked_for(case: Case) -> list[str]:
    """A new file that the prompt names is the task, even if a test runner reads files of that name."""
    there = {os.path.basename(name) for name in (*case.scaffold, *case.checks)}
    words = dict.fromkeys(re.findall(r"(?<![\w-])[\w-]++(?:\.\w+)+|\b[A-Z]\w*file\b", case.prompt))
    return [pattern for word in words if word not in there for pattern in (word, f"*/{word}")]


def trial_template(suite_run_id: str, case: Case, agent: ChosenAgent, ready: Readiness) -> Trial:
    return Trial(
        suite_run_id=suite_run_id,
        case=case.name,
        case_version=case.version,
        target=agent.name,
        adapter=agent.agent.target.adapter,
        model=agent.agent.target.model,
        agent_version=ready.agent_version or agent.own_version,
        config_hash=agent.config_hash,
        is_graded_unfinished=bool(case.task),
    )
