"""Plans an experiment and runs it for a person at a terminal: with live progress, and with Ctrl-C."""

from collections.abc import Awaitable, Callable
from pathlib import Path

import trio
from msgspec.structs import replace

from cli.client import Client
from cli.client.connection import open_client
from cli.engine.forecast import Forecast, forecast
from cli.measuring.session import watched
from cli.planning.experiment import Experiment
from cli.planning.foreign import foreign_eval
from cli.planning.host_process import HostProcesses
from cli.planning.plain_suite import plan_suite, read_suite
from cli.planning.preflight import preflight
from cli.planning.regrade import regrade_skill_eval, regrade_suite
from cli.planning.resume import claim, resumed, stored_run
from cli.planning.skill_eval import plan_skill_eval
from cli.subjects.finding import find_subjects
from cli.terminal import note
from cli.text import money
from cli.vcs.remote import is_url
from cli.verdicts.plan import Options, SkillPlan, SuiteOptions, SuitePlan, merged
from protocol.config import Config
from protocol.errors import InputError
from protocol.records import new_id
from protocol.reports import Report
from protocol.reports.skills import SkillReport

Planning = Callable[[Client], Awaitable[Experiment]]


def skill_eval(config: Config, options: Options, resume_id: str | None = None) -> Planning:
    planned = None if resume_id else _checked(config, options)  # Bad input is refused before a daemon is started.

    async def plan(client: Client) -> Experiment:
        if planned:
            return await planned(client, await claim(client, new_id()))
        stored, before = await stored_run(client, resume_id or "")
        if not isinstance(before, SkillPlan):
            raise InputError(f"that is a run of a plain suite; use `harness suite run --resume {resume_id}`")
        experiment = await _checked(config, merged(before.options, options))(client, stored.suite_run.suite_run_id)
        return resumed(experiment, stored, before)

    return plan


def _checked(config: Config, options: Options) -> Callable[[Client, str], Awaitable[Experiment]]:
    """Reads the skills and finds the agents. Gives what plans their eval under a suite run's id."""
    config = with_extra_usage(config, options)
    if any(map(is_url, options.paths)):
        return foreign_eval(config, options)
    if options.grant or options.allow_host:
        raise InputError("--grant and --allow-host are for a URL; your own skills take `allow_hosts` and the config")
    found = preflight(config, options, find_subjects(config, options))
    return lambda client, suite_run_id: plan_skill_eval(client, config, options, found, suite_run_id)


def with_extra_usage(config: Config, options: Options | SuiteOptions) -> Config:
    return replace(config, eval=replace(config.eval, allow_extra_usage=True)) if options.allow_extra_usage else config


def resumed_suite(config: Config, options: SuiteOptions, resume_id: str, host: HostProcesses) -> Planning:
    async def plan(client: Client) -> Experiment:
        stored, before = await stored_run(client, resume_id)
        if not isinstance(before, SuitePlan) or before.options is None:
            raise InputError(f"that is a run of a skill's cases; use `harness eval run --resume {resume_id}`")
        chosen = merged(before.options, options)
        allowed = with_extra_usage(config, chosen)
        ready = read_suite(allowed, Path(before.file), chosen, host)
        return resumed(await plan_suite(client, allowed, ready, stored.suite_run.suite_run_id), stored, before)

    return plan


def regrading(config: Config, given_id: str, judge: str | None, cap: float | None, host: HostProcesses) -> Planning:
    async def plan(client: Client) -> Experiment:
        (stored, before), suite_run_id = await stored_run(client, given_id), await claim(client, new_id())
        if isinstance(before, SkillPlan) and any(map(is_url, before.options.paths)):
            raise InputError("the cases of a URL are not kept, so its trials cannot be graded again; run it again")
        if isinstance(before, SkillPlan):
            options = merged(before.options, Options(judge=judge, max_cost_usd=cap))
            return await regrade_skill_eval(client, config, stored, before, options, suite_run_id)
        again = merged(before.options or SuiteOptions(), SuiteOptions(judge=judge, max_cost_usd=cap))
        ready = read_suite(config, Path(before.file), again, host, with_target=False)
        return await regrade_suite(client, config, stored, before, ready, suite_run_id)

    return plan


def run_experiment(state: Path, planning: Planning) -> Report:
    async def run() -> Report:
        async with open_client(state) as client:
            experiment = await planning(client)
            if experiment.comparisons and not experiment.outline:
                note(f"Suite run {experiment.suite_run.suite_run_id}. Cost cap: {money(experiment.max_cost_usd)}")
            async with watched(client, experiment.own_budget()) as session:
                return await session.run(experiment)

    return trio.run(run)


def measure(state: Path, config: Config, options: Options, resume_id: str | None = None) -> SkillReport:
    report = run_experiment(state, skill_eval(config, options, resume_id))
    assert isinstance(report, SkillReport)
    return report


async def dry_run(state: Path, planning: Planning) -> Forecast:
    async with open_client(state) as client:
        experiment = await planning(client)
        for text in experiment.notes:
            note(text)
        return await forecast(experiment, client)
