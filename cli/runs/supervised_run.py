"""Starts one supervised run in a directory of the user's, and follows it."""

import math
import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from cli.client import daemon
from cli.planning.targets import Choice, isolation, resolve_agent
from cli.terminal import note
from cli.text import one_line
from protocol.adapters import ADAPTERS
from protocol.config import Config
from protocol.errors import InputError
from protocol.messages.control import UseConfig
from protocol.messages.everyday import DailyLimits, FollowRun, StartRun, StopRun
from protocol.messages.history import StoredRun
from protocol.messages.runs import Agent, Caps, Isolation, Prepare, Readiness
from protocol.records import Run, new_id
from protocol.secrets import is_secret_name, secrets_among
from protocol.secrets.redaction import MASK, Redactor
from protocol.system import locations
from protocol.system.proxies import index_secrets, network_settings


def run_author(
    config: Config, choice: Choice, prompt: str, workdir: Path, *, sandbox: bool, trigger: str, max_turns: int
) -> StoredRun:
    """An agent that writes a draft in an empty folder, unattended, within the caps of an eval."""
    caps = Caps(
        seconds=config.eval.timeout_seconds,
        turns=max_turns,
        cost_usd=min(choice.target.max_cost_usd or math.inf, config.eval.max_cost_usd),
        tokens=choice.target.max_tokens,
    )
    options = {"sandbox": sandbox, "auto_accept": True}
    return follow_or_stop(
        start(config, choice, prompt, workdir, **options, trigger=trigger, caps=caps, limits=DailyLimits())
    )


def start(
    config: Config,
    choice: Choice,
    prompt: str,
    workdir: Path,
    *,
    sandbox: bool,
    auto_accept: bool,
    trigger: str,
    caps: Caps,
    limits: DailyLimits,
) -> str:
    """Gives the run's id. In a sandbox the permission prompts are off, as in a trial."""
    workdir = workdir.resolve()
    if not workdir.is_dir():
        raise InputError(f"{workdir}: no such folder to run in")
    if not prompt.strip():
        raise InputError("the prompt is empty")
    if not (sandbox or auto_accept or ADAPTERS[choice.target.adapter].asks_permission):
        raise InputError(f"{choice.target.adapter} never asks for permission, so it needs --sandbox or --auto-accept")
    config = msgspec.structs.replace(config, cluster=None)  # The folder is on this machine.
    chosen = resolve_agent(replace(choice, own_home=not sandbox), config)
    for text in chosen.login_notes():
        note(text)
    policy = isolation(config, chosen)
    daemon.ask(UseConfig(str(locations.config_file())))  # It is the daemon that applies the budgets.
    ready = _prepare(config, chosen.agent, policy, workdir, sandbox=sandbox)
    has_a_cap = caps.cost_usd or limits.cost_usd or config.budget.daily_cost_usd
    if has_a_cap and ready.cost_known is False and not choice.target.is_billed(None):
        note(
            f"{choice.target.model} has no known price, so no cost cap can stop this run; its time limit still does. "
            "Add the price to [budget.prices]."
        )
    run = Run(
        run_id=new_id(),
        name=f"{choice.name}/{workdir.name}",
        kind="run",
        trigger=trigger,
        harness=choice.name,
        adapter=choice.target.adapter,
        model=choice.target.model,
        agent_version=ready.agent_version or chosen.own_version,
        config_hash=chosen.config_hash,
        sandbox=ready.sandbox,
        started_at=time.time(),
        workdir=str(workdir),
    )
    inherited = {} if sandbox else _inheritable()
    daemon.ask(
        StartRun(
            run=run,
            agent=chosen.agent,
            prompt=prompt.encode(errors="replace").decode(),
            caps=caps,
            limits=limits,
            workdir=str(workdir),
            auto_accept=auto_accept or sandbox,
            isolation=policy if sandbox else None,
            environment=inherited,
            # The daemon is told only of the secrets that it is about to see anyway.
            masked={
                name: secret
                for name, secret in secrets_among(os.environ).items()
                if secret in prompt or name.split()[0].encode() in inherited
            }
            | index_secrets(network_settings()),
        )
    )
    return run.run_id


def has_ended(run_id: str) -> bool:
    return daemon.ask(FollowRun(run_id)).ended is not None


def follow(run_id: str) -> StoredRun:
    """Show each tool call as it is made, until the run has ended."""
    news, seen = daemon.ask(FollowRun(run_id)), 0
    if news.waiting:
        note("waiting for another run to end: `budget.max_concurrent` is reached")
    while True:
        for event in news.events:
            note(f"{event.at:7.1f}s  {event.action:6}  {one_line(event.tool, 40)}  {one_line(event.summary)}")
        if news.ended:
            return news.ended
        seen += len(news.events)
        news = daemon.ask(FollowRun(news.run_id, seen))


def follow_or_stop(run_id: str) -> StoredRun:
    """Ctrl-C ends the run: nobody expects an agent to go on editing after it."""
    try:
        note(f"run {run_id}")
        return follow(run_id)
    except KeyboardInterrupt:
        daemon.ask(StopRun(run_id))
        raise


def _prepare(config: Config, agent: Agent, policy: Isolation, workdir: Path, *, sandbox: bool) -> Readiness:
    if not sandbox:
        with suppress(InputError):  # A version manager's shim may need the user's HOME, which only the run has.
            return daemon.ask(Prepare(policy, "none", agent))
        return Readiness(sandbox="none")
    for path in (Path.home(), *map(Path, policy.sealed)):
        if path.exists() and path.resolve().is_relative_to(workdir):
            raise InputError(f"{workdir} holds {path}, which a sandbox must keep from the agent; run in another folder")
    return daemon.ask(Prepare(policy, config.eval.sandbox, agent))


def _inheritable() -> dict[bytes, bytes]:
    """Of the caller's environment, so that the agent's commands work as theirs do. Its secrets are given by name."""
    redactor = Redactor(secrets_among(os.environ))
    return {
        os.fsencode(name): os.fsencode(value)
        for name, value in os.environ.items()
        if name.upper().endswith("_PROXY") or not _is_withheld(name, value, redactor)
    }


def _is_withheld(name: str, value: str, redactor: Redactor) -> bool:
    # A short password can be a part of PATH or HOME by chance, as `postgres` is.
    copies_a_secret = redactor.text(value) == MASK
    return is_secret_name(name) or copies_a_secret or Redactor().data(os.fsencode(value)) != os.fsencode(value)
