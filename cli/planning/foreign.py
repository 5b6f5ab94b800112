"""Plans the eval of a URL. Its skill and its cases are a stranger's, and get only what the command line grants."""

import dataclasses
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from msgspec.structs import replace

from cli.client import Client
from cli.formats.case import Case
from cli.planning.experiment import Experiment
from cli.planning.places import Places
from cli.planning.planner import Planner
from cli.planning.preflight import preflight
from cli.planning.skill_eval import plan_skill_eval
from cli.planning.targets import ChosenAgent
from cli.subjects.finding import find_subjects
from cli.subjects.subject import Subject
from cli.vcs.remote import Fetched, fetched
from cli.verdicts.plan import Options, SkillPlan
from protocol.adapters import ADAPTERS
from protocol.agents.routes import route_of
from protocol.config import Config
from protocol.errors import InputError
from protocol.files.trees import digest
from protocol.messages.runs import Isolation, Readiness
from protocol.models.logins import cloud_of
from protocol.system.confinement import Limits, check_hosts
from protocol.system.proxies import INDEX_NAMES

GRANTS = {
    "unrelayed": "the agent is not relayed, so the skill could read its credential",
    "unsandboxed": "with no sandbox, the skill could read and change any file of yours",
    "landlock": "Landlock confines less than bubblewrap does",
    "shared-loopback": "trials share this machine's loopback here, so the skill could reach your services",
    "build": "a case names an image or a Dockerfile, which would be built outside the sandbox",
    "host-network": "a case or the config asks for this machine's own network",
}
_OF_INDEXES = (*INDEX_NAMES, "PIP_TRUSTED_HOST")
_OF_CLOUDS = ("AWS_", "GOOGLE_", "AZURE_", "ANTHROPIC_")


def foreign_eval(config: Config, options: Options) -> Callable[[Client, str], Awaitable[Experiment]]:
    """Reads its files and refuses what is not granted. Gives what plans its eval under a suite run's id."""
    if len(options.paths) > 1 or options.changed_since or options.labels:
        raise InputError("a URL is measured alone, by `harness eval run URL[#PATH]`")
    try:
        check_hosts(options.allow_host, ())
    except ValueError as error:
        raise InputError(f"--allow-host: {error}") from None
    config = replace(
        config,
        cluster=None,  # A worker would add secrets and settings of its own.
        eval=replace(config.eval, expose=[], allow_hosts=options.allow_host),
        container=replace(config.container, allow_hosts=()),
        eval_target={name: replace(each, expose=(), allow_hosts=()) for name, each in config.eval_target.items()},
    )
    with fetched(options.paths[0]) as source:
        try:
            subjects = find_subjects(config, replace(options, paths=(str(source.path),)))
            if not subjects.subjects and any("has no case" in problem for problem in subjects.problems):
                raise InputError(f"{options.paths[0]} has no case. Name one skill as URL#PATH, and give --cases PATH")
            found = preflight(config, options, subjects)
        except InputError as error:
            raise InputError(str(error).replace(f"{source.root}/", f"{source.url}#")) from None
    agents, cases = [_guarded_agent(each) for each in found.agents], [c for s in found.subjects for c in s.cases]
    networks = (config.eval.network, *(each.agent.target.network for each in agents))
    _need(options.grant, "unrelayed", any(route_of(each.agent) is None for each in agents))
    _need(options.grant, "build", any(case.image or case.dockerfile for case in cases))
    _need(options.grant, "host-network", "host" in (*networks, *(case.network for case in cases)))
    origin = f"From {source.url} at {source.commit[:12]}. On another task or day, it may do what these trials did not."
    guarded = [_guarded_subject(subject, config, origin) for subject in found.subjects]
    found = dataclasses.replace(found, subjects=guarded, agents=agents)

    async def plan(client: Client, suite_run_id: str) -> Experiment:
        places = Places(_GuardedPlanner(client, config, found.judge, options.no_sandbox, options.grant))
        return _named_by_url(await plan_skill_eval(client, config, options, found, suite_run_id, places), source)

    return plan


def _named_by_url(experiment: Experiment, source: Fetched) -> Experiment:
    """The temporary folder has another name when the run is resumed."""
    plan = experiment.plan
    assert isinstance(plan, SkillPlan)
    plans = [replace(one, folder=one.folder.replace(str(source.root), f"{source.url}#")) for one in plan.measurements]
    comparisons = [dataclasses.replace(c, plan=p) for c, p in zip(experiment.comparisons, plans, strict=True)]
    return dataclasses.replace(experiment, plan=replace(plan, measurements=tuple(plans)), comparisons=comparisons)


def _need(granted: tuple[str, ...], grant: str, is_needed: bool) -> None:
    if is_needed and grant not in granted:
        raise InputError(f"a URL's trials are refused: {GRANTS[grant]}. If you accept that, add --grant {grant}")


def _guarded_subject(subject: Subject, config: Config, origin: str) -> Subject:
    def guarded(case: Case) -> Case:
        most = {key: getattr(config.eval, key) for key in Limits.__struct_fields__}
        limits = {key: min(getattr(case, key), most[key]) for key in most if getattr(case, key)}
        return replace(case, allow_hosts=(), is_foreign=True, **limits)

    asked = ", ".join(dict.fromkeys(host for case in subject.cases for host in case.allow_hosts))
    notes = [origin, *[f"Its cases ask for {asked}. Only --allow-host opens a private address."] * bool(asked)]
    return dataclasses.replace(subject, cases=list(map(guarded, subject.cases)), notes=[*subject.notes, *notes])


def _guarded_agent(chosen: ChosenAgent) -> ChosenAgent:
    """It keeps only the secrets that lead to its model."""
    agent, target = chosen.agent, chosen.agent.target
    needed = {ADAPTERS[target.adapter].base_url_variable}
    if route := route_of(agent):
        needed.add(route.key_name)
    elif cloud_of(target.adapter, target.env | agent.secrets):
        needed.update(name for name in agent.secrets if name.startswith(_OF_CLOUDS) or "CLAUDE_CODE_USE_" in name)
    else:
        needed.update([name for name in target.credentials() if name in agent.secrets] or list(agent.secrets)[:1])
    env = {name: value for name, value in target.env.items() if name.upper() not in _OF_INDEXES}
    secrets = {name: value for name, value in agent.secrets.items() if name in needed}
    agent = replace(agent, target=replace(target, env=env), secrets=secrets)
    return dataclasses.replace(chosen, agent=agent, config_hash=digest((chosen.config_hash, "foreign")))


@dataclass(frozen=True)
class _GuardedPlanner(Planner):
    granted: tuple[str, ...] = ()

    async def prepare(self, isolation: Isolation, agent: ChosenAgent | None) -> Readiness:
        ready = await super().prepare(isolation, agent)
        _need(self.granted, "unsandboxed", ready.sandbox == "none")
        _need(self.granted, "landlock", ready.sandbox == "landlock")
        _need(self.granted, "shared-loopback", not ready.has_own_loopback and ready.sandbox != "none")
        return ready

    def isolation(self, subject: Subject, agent: ChosenAgent | None) -> Isolation:
        """A file does not become readable because a case names it as a program."""
        usual = super().isolation(subject, agent)
        settings = tuple(pair for pair in usual.network_settings if pair[0].upper() not in _OF_INDEXES)
        return replace(usual, programs=agent.programs if agent else (), expose=(), network_settings=settings)
