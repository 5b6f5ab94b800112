import argparse
import dataclasses
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec

from cli.arguments import options
from cli.arguments.measuring import add_agents, add_spending, chosen_options
from cli.client import daemon
from cli.planning.targets import choose_targets
from cli.reports.outputs import add_outputs, check_outputs, write_outputs
from cli.reports.summary import show_summary
from cli.skills.audit import Library, Model, shelved
from cli.skills.audit_report import audit_of, audit_page
from cli.subjects.skill_folder import SkillFolder, find_skill_folders
from cli.terminal import show_json
from protocol.config import Config, load_config
from protocol.config.skill_repos import serving_clone, synced_commit
from protocol.errors import InputError
from protocol.messages.efficacy import GetExposures
from protocol.messages.operations import ListDeclines, ScheduledSkill
from protocol.messages.reports import GetLifts
from protocol.system import locations


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It spends nothing without --measure. The agents that are chosen say which models are in use."
    about = "a skill, or a tree of them (default: this folder, or else the served skills)"
    parser.add_argument("paths", nargs="*", metavar="PATH", help=about)
    parser.add_argument("--measure", action="store_true", help="run the missing evals, the most valuable first")
    parser.add_argument("--scheduled", action="store_true", help=argparse.SUPPRESS)  # The daemon's own use.
    add_agents(parser)
    add_spending(parser.add_argument_group("how much, under --measure"))
    add_outputs(parser)
    options.add_state(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.cases:
        raise InputError("an audit takes each skill's own cases, so leave out --cases")
    check_outputs(arguments)
    config, state = load_config(), options.state_of(arguments)
    chosen, measures = chosen_options(arguments, ()), arguments.measure or arguments.scheduled
    has_agents = measures or chosen.targets or chosen.agents or chosen.model or config.eval_target
    choices = choose_targets(config, chosen.targets, chosen.agents, chosen.model) if has_agents else []
    folders, turns = _folders(arguments, config, state), list[ScheduledSkill]()
    with ThreadPoolExecutor(1) as pool:  # A daemon starts while the files are read.
        known = pool.submit(_known, state, folders)
        models = [Model(choice.target.adapter, choice.target.model) for choice in choices]
        library = Library(list(map(shelved, folders)), models, **known.result())
    if measures:
        import trio

        from cli.measuring.evaluation import with_extra_usage
        from cli.skills.measuring import measure_gaps

        tell = _tell if arguments.scheduled else None
        turns = trio.run(measure_gaps, state, with_extra_usage(config, chosen), chosen, library, choices, tell)
        if arguments.scheduled:
            return
        library = dataclasses.replace(library, **_known(state, folders))
    audit = audit_of(library.rows, library.runs, turns)
    page = audit_page(audit, time.time())
    show_json(audit) if arguments.json else show_summary(page.summary)
    write_outputs(arguments, state, page)


def _folders(arguments: argparse.Namespace, config: Config, state: Path) -> list[SkillFolder]:
    if arguments.scheduled:  # A path that is gone stops no other.
        folders = []
        for path in map(Path, arguments.paths):
            try:
                folders += find_skill_folders([path], config)
            except InputError as error:
                _tell(ScheduledSkill(skill=path.name, folder=str(path), verdict="error", reason=str(error)))
        return folders
    try:
        return find_skill_folders([Path(path) for path in arguments.paths or ["."]], config)
    except InputError:
        clones = ((serving_clone(state, name), repo.path or "") for name, repo in config.skill_repo.items())
        if arguments.paths or not (served := [clone / path for clone, path in clones if synced_commit(clone)]):
            raise
        return find_skill_folders(served, config)


def _known(state: Path, folders: list[SkillFolder]) -> dict[str, Any]:
    """The fields of a `Library` that come from the store."""
    if not (state / locations.STORE).exists():
        return {}
    with daemon.connect(state):
        return {
            "stored": daemon.ask(GetLifts(tuple(each.folder.name for each in folders)), state),
            "strata": daemon.ask(GetExposures(with_dates=True), state),
            "declines": daemon.ask(ListDeclines(), state),
        }


def _tell(turn: ScheduledSkill) -> None:
    print(msgspec.json.encode(turn).decode(), flush=True)
