import argparse
import functools
import re
import sys
import textwrap
import time
from pathlib import Path

import msgspec
from msgspec.structs import asdict

from cli.arguments import options
from cli.cases import label_sources
from cli.client import daemon
from cli.formats.yaml_suite import suite_path
from cli.grading.labels.file import Item, Label, add_label, labels_file, read_labels
from cli.reports import results
from cli.reports.suite_text import title
from cli.terminal import note, show, show_fields, show_verdict
from cli.text import plural
from cli.verdicts.plain.verdict import compute_verdict
from cli.verdicts.plan import SuitePlan
from cli.verdicts.stored import Ask, latest_suite_report, saving, stored_report
from protocol.errors import InputError
from protocol.messages.history import GetSuiteRun
from protocol.reports.suites import SuiteReport
from protocol.skills import skill_file

EXAMPLES = """\
examples:
  harness suite review evals/routing.yaml
  harness suite review ./my-skill

Answer p (pass), f (fail), s (skip) or q (quit), with a note after it if you like. Each label is saved at once.
The judge's own answer is not shown, since it would sway yours."""

_ANSWERS = {"pass": ("p", "y", "yes"), "fail": ("f", "n", "no"), "skip": ("s",), "quit": ("q",)}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.add_argument("file", metavar="FILE", help="a suite or a skill's folder, for its latest run; or a run's id")
    parser.add_argument("--case", action="append", default=[], metavar="ID", help="only this case; repeatable")
    parser.add_argument("--again", action="store_true", help="also show the outputs that have a label")
    parser.add_argument("--by", default="", metavar="NAME", help="who labels, to keep with each label")
    options.add_state(parser)


def run(arguments: argparse.Namespace) -> None:
    ask = functools.partial(daemon.ask, state=options.state_of(arguments))
    report, found = _find(ask, arguments.file)
    known = {subject: read_labels(subject) for subject in {subject for subject, _ in found}}
    waiting = {
        (subject, item.key): item
        for subject, item in found
        if (arguments.again or item.key not in known[subject]) and (not arguments.case or item.case in arguments.case)
    }
    labelled = 0
    try:
        for number, ((subject, _), item) in enumerate(waiting.items(), 1):
            answer, remark = _put(item, f"{number} of {len(waiting)}")
            if answer == "quit":
                break
            if answer != "skip":
                passed, today = answer == "pass", time.strftime("%Y-%m-%d")
                add_label(subject, Label(**asdict(item), passed=passed, note=remark, by=arguments.by, at=today))
                labelled += 1
    finally:
        if report:  # The stored run is decided afresh: an output that varies might never come again.
            report = compute_verdict(report, read_labels(Path(report.file)))
            stored = ask(GetSuiteRun(report.suite_run_id))
            ask(saving(stored.suite_run, msgspec.json.decode(stored.plan, type=SuitePlan), report))
            results.amend_history(report)
    files = sorted(str(labels_file(subject)) for subject in known)
    left = len(waiting) - labelled
    if arguments.json:
        verdict = report.verdict if report else None
        show_fields(labelled=labelled, left=left, files=files, verdict=verdict)
        return
    if waiting:
        show(f"{plural(labelled, 'label')} saved in {', '.join(files)}; {left:,} left.")
    else:
        show("Nothing waits for a label." if found else "This run has no output that a person or a judge grades.")
    if labelled and any(item.question["type"] != "human" for item in waiting.values()):
        show("To measure the judge against the labels: harness suite calibrate")
    if report:
        show_verdict(report.verdict, f"{title(report)}: {report.reason}")


def _find(ask: Ask, given: str) -> tuple[SuiteReport | None, list[tuple[Path, Item]]]:
    """The report, if the run is a plain suite's, and each output with what its label is kept beside."""
    path = Path(given)
    if path.is_dir() or path.name.lower() == "skill.md":
        folder = (path if path.is_dir() else path.parent).resolve()
        if not skill_file(folder):
            raise InputError(f"{given}: not a skill's folder; name a suite's file, a skill, or a run's id")
        return None, list(label_sources.skill_items(ask, label_sources.latest_skill_run(ask, folder), folder))
    if path.exists() or not re.fullmatch(r"[0-9a-f]+|last", given):
        report = latest_suite_report(ask, suite_path(path))
    elif isinstance(found := stored_report(stored := ask(GetSuiteRun(given))), SuiteReport):
        report = found
    else:
        return None, list(label_sources.skill_items(ask, stored, None))
    if report.expired:
        raise InputError(f"the outputs of the run {report.suite_run_id} have expired; run the suite again")
    return report, [(Path(report.file), item) for item in label_sources.suite_items(report)]


def _put(item: Item, place: str) -> tuple[str, str]:
    """Ask until there is an answer. Gives it, and the note after it."""
    note(f"\n--- {place}: {item.case} ---")
    rubric = item.question.get("rubric")
    if threshold := item.question.get("threshold"):
        rubric = f"{rubric}".strip() + f"\n(It passes with a score of {threshold:g} or more.)"
    parts = {"Rubric": rubric, "Input": item.input, "Expected": item.expected, "Output": item.output or "(nothing)"}
    for name, text in parts.items():
        if text:  # Marked, so that an output cannot pose as this prompt.
            note(f"{name}:\n{textwrap.indent(text.strip(), '  | ', lambda line: True)}")
    while True:
        print("[p]ass, [f]ail, [s]kip or [q]uit? ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.buffer.readline().decode("utf-8-sig", errors="replace")
        if not sys.stdin.isatty():
            note(line.strip())
        word, _, remark = (line or "quit").strip().partition(" ")
        for answer, short_forms in _ANSWERS.items():
            if word.lower().rstrip(":,") in (answer, *short_forms):
                return answer, remark.strip()
