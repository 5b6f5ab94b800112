import argparse
from pathlib import Path

from cli.arguments import options
from cli.client import daemon
from cli.editing.working_copy import stored_try, try_page
from cli.improving.report import improvement_summary, stored_search
from cli.reports.outputs import add_outputs, check_outputs, chosen_outputs, write_outputs
from cli.reports.page.model import Page, plain_page
from cli.reports.summary import AnyReport
from cli.terminal import note, show, show_fields
from cli.verdicts.stored import stored_report
from protocol.messages.history import GetSuiteRun, StoredSuiteRun
from protocol.records import IMPROVEMENT, TRY

EXAMPLES = """\
With no file named, it writes harness-ID.html in this folder, and prints that path.

examples:
  harness eval report last --open
  harness eval report last --html report.html --markdown summary.md"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.add_argument("id", metavar="ID", help="a suite run's id, its first characters, or `last`")
    parser.add_argument("--open", action="store_true", help="open the page in your browser")
    add_outputs(parser)
    options.add_state(parser)


def run(arguments: argparse.Namespace) -> None:
    state = options.state_of(arguments)
    with daemon.connect(state):  # An open connection keeps the daemon running.
        stored = daemon.ask(GetSuiteRun(arguments.id), state)
        run_id, named = stored.suite_run.suite_run_id, bool(chosen_outputs(arguments))
        if not named or (arguments.open and not arguments.html):
            arguments.html = Path(f"harness-{run_id}.html")
        check_outputs(arguments)
        report = _report(stored, state, with_trials=bool(arguments.html))
        write_outputs(arguments, state, report)
    files = {form: str(path.absolute()) for form, path in chosen_outputs(arguments).items()}
    if arguments.open:
        import webbrowser

        if not webbrowser.open(arguments.html.absolute().as_uri()):
            note(f"No browser could be started. Open {files['html']} yourself.")
    if arguments.json:
        verdict = (report.summary if isinstance(report, Page) else report).verdict
        show_fields(suite_run_id=run_id, verdict=verdict, files=files)
    elif not named:  # A file that the user named may be standard output itself.
        show(files["html"])


def _report(stored: StoredSuiteRun, state: Path, *, with_trials: bool) -> Page | AnyReport:
    if stored.suite_run.kind == IMPROVEMENT:
        return plain_page(improvement_summary(stored_search(stored).report))
    if stored.suite_run.kind == TRY:
        return try_page(stored_try(stored, state), state, with_trials=with_trials)
    return stored_report(stored)
