import argparse
import os

from cli.arguments import options
from cli.arguments.measuring import add_cases
from cli.cases.check import check_cases
from cli.subjects.finding import Found
from cli.subjects.suite_notes import stray_suites, suite_notes
from cli.terminal import show, show_fields, show_verdict
from cli.text import plural
from protocol.config import load_config
from protocol.skills import why_hidden


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = """\
A case is flagged if it passes on the untouched scaffold, or if a file or command grader
fails with its solution/ folder copied over the scaffold. No agent or judge is called.
It also names each key that Harness does not apply, and each suite that it cannot read.
Its notes on cases and checks that are unlikely to tell the arms apart flag nothing.

exit codes: 0 no case is flagged; 1 a case is flagged; 2 a case does not load"""
    options.add_paths(parser)
    add_cases(parser)
    parser.add_argument("--no-sandbox", action="store_true", help="run the cases' commands with your own access")


def run(arguments: argparse.Namespace) -> int:
    config, found = load_config(), Found()
    found.add_paths(arguments.paths or ["."], None, arguments.cases, alone=True)
    found.refuse_if_unready()
    subjects = [subject.head for subject in found.subjects]
    checked = check_cases(config, subjects, no_sandbox=arguments.no_sandbox)
    flagged = sum(bool(case.problems) for case in checked)
    code = 2 if any(each.is_broken for each in found.unmeasured) else int(bool(flagged))
    strays = stray_suites(subjects)
    if arguments.json:
        unread = [str(path) for path in (*(path for subject in subjects for path in subject.suite.unread), *strays)]
        left = ((each, *pair) for each in subjects for pair in each.cases[0].not_run_beside)
        not_run = [{"skill": each.name, "case": name, "reason": why} for each, name, why in left]
        show_fields(ok=not code, cases=checked, not_checked=found.unmeasured, not_read=unread, not_run=not_run)
        return code
    for case in checked:
        for problem in case.problems:
            show_verdict("fail", f"{case.skill}/{case.case}: {problem}")
        if not case.problems:
            show_verdict("ok", f"  {case.skill}/{case.case}" + " (and its solution passes)" * case.has_solution)
        for each in case.notes:
            show(f"      Note on {case.case}: {each.message}.")
    for subject in subjects:
        cases = [case.as_run(config, no_sandbox=arguments.no_sandbox) for case in subject.cases]
        hidden = (why for skill in subject.skills for why in why_hidden(skill))
        for note in (*suite_notes(subject.suite, cases), *hidden):
            show(f"{subject.name}: {note}")
    for path in strays:
        show(f"Not checked: {os.path.relpath(path)} (it names no skill here; give it as --cases)")
    for item in found.unmeasured:
        show(f"Not checked: {item.skill} ({item.reason})")
    show(f"{plural(len(checked), 'case')} checked, {flagged} flagged.")
    return code
