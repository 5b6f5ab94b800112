import argparse
import shlex
import time

from cli.arguments import options
from cli.client import daemon
from cli.editing.history import editors_usd, versions, with_proofs
from cli.editing.history_report import history_of, history_page
from cli.editing.working_copy import commits_of
from cli.reports.outputs import add_outputs, check_outputs, write_outputs
from cli.reports.summary import show_summary
from cli.subjects.finder import Finder
from cli.terminal import show, show_json
from protocol.config import load_config
from protocol.messages.history import GetSkillRuns, ListSuiteRuns
from protocol.records import IMPROVEMENT


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "There is a row for each version on each model, from every kind of run. --html plots the scores."
    parser.add_argument("skill", nargs="?", default=".", metavar="SKILL", help="the skill's folder (default: .)")
    add_outputs(parser)
    options.add_state(parser)


def run(arguments: argparse.Namespace) -> None:
    check_outputs(arguments)
    with Finder(load_config(), None, alone=True) as finder:
        skill = finder.candidate(arguments.skill)
    state = options.state_of(arguments)
    runs = daemon.ask(GetSkillRuns(skill.repository.name, skill.name), state)
    searches = daemon.ask(ListSuiteRuns(kind=IMPROVEMENT, title=skill.name, limit=len(runs)), state)
    rows = versions(with_proofs(runs, searches), commits_of(skill.folder))
    history = history_of(skill.name, skill.version, rows, editors_usd(runs, searches))
    page = history_page(history, time.time())
    if arguments.json:
        show_json(history)
    elif runs:
        show_summary(page.summary)
    else:
        show(f"{skill.name} has not been run. Take a first look with: harness eval try {shlex.quote(arguments.skill)}")
    write_outputs(arguments, state, page)
