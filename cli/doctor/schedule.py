"""Says how the scheduled evals went, and names each skill that has got worse."""

import os
import time

from cli.client import Client
from cli.doctor import Diagnosis
from cli.text import moment
from protocol.config import Config, anchored
from protocol.config.skill_repos import serving_clone, synced_commit
from protocol.messages.control import GetStatus
from protocol.messages.operations import ListDeclines, ListWindows
from protocol.system import locations


async def check(client: Client, config: Config) -> list[Diagnosis]:
    findings = []
    for decline in await client.ask(ListDeclines()):
        detail = f"has got worse on {decline.target}: {decline.reason}. See `harness eval show {decline.suite_run_id}`"
        findings.append(Diagnosis(f"skill {decline.repo}/{decline.skill}", "warn", detail))
    if config.eval.schedule:
        findings.append(await _schedule(client, config, config.eval.schedule))
    return findings


async def _schedule(client: Client, config: Config, expression: str) -> Diagnosis:
    from protocol.config.schedule import Schedule

    if problem := _problem(config):
        return Diagnosis("schedule", "fail", problem)
    if not (await client.ask(GetStatus())).is_service:
        return Diagnosis("schedule", "warn", "it fires only while `harnessd` runs as a service, which it does not")
    following = f"next at {moment(Schedule(expression).following(time.time()))}"
    ended = [w for w in await client.ask(ListWindows(100)) if w.outcome not in ("running", "skipped")]
    if not ended:
        return Diagnosis("schedule", "ok", following)
    last = ended[0]
    detail = f"{following}. At {moment(last.due_at)}: {last.verdict if last.outcome == 'done' else last.outcome}"
    if last.outcome != "done" or len(last.turns) > 1:
        detail += f" ({last.reason})"
    if last.suite_run_id:
        detail += f". See `harness eval show {last.suite_run_id}`"
    return Diagnosis("schedule", "ok" if last.outcome == "done" else "warn", detail)


def _problem(config: Config) -> str | None:
    """What would fail tonight, and can be known now."""
    if not config.eval_target:
        return "there is no [eval_target] to run"
    for name in config.eval.schedule_targets:
        if name not in config.eval_target:
            return f"[eval] schedule_targets names {name}, and there is no such [eval_target]"
    if not (config.eval.schedule_paths or config.skill_repo):
        return "there is nothing to measure: set [eval] schedule_paths, or add a [skill_repo]"
    for path in config.eval.schedule_paths:
        if not os.path.exists(folder := anchored(path, locations.config_file().parent)):
            return f"[eval] schedule_paths: {folder} does not exist"
    for name in () if config.eval.schedule_paths else config.skill_repo:
        if not synced_commit(serving_clone(locations.state_dir(), name)):
            return f"the skill repo {name} has no serving clone; run `harness skills sync`"
    return None
