import argparse
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from cli.arguments import options
from cli.client import daemon
from cli.distill.ledger import Ledger, Unlinked
from cli.distill.settings import add_settings, chosen_settings
from cli.terminal import note, show, show_fields, show_table
from cli.text import plural
from cli.vcs.forge.client import ForgeError, Server
from cli.vcs.forge.repository import Repository
from cli.vcs.forge.servers import Remote, known_servers, parse_remote, server_of
from protocol.config import load_config
from protocol.messages.ledger import CommittingRun, ListCommittingRuns, PullOutcome, SavePulls
from protocol.records import Record

_WORDS = {True: "yes", False: "no", None: None}


class LedgerRow(Record, frozen=True, kw_only=True):
    run_id: str
    name: str
    pull: PullOutcome | None
    reason: str | None = None  # Why it has no pull request, or why that could not be read again.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = """\
Stores each pull request's review rounds, red-to-green cycles and revert, for `harness skills efficacy`.

exit codes: 0 done; 2 bad config, or a forge refused the token; 3 a forge could not be read"""
    options.add_count(parser, "--days", "link the runs of N days (default: 30)", 30)
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    config = load_config()
    settings = chosen_settings(config, arguments.distiller)
    servers = known_servers(config, arguments.forge, settings)
    by_remote: dict[Remote | None, list[CommittingRun]] = defaultdict(list)
    for entry in daemon.ask(ListCommittingRuns(time.time() - arguments.days * 86400)):
        if any(fnmatchcase(entry.run.harness or "", selector) for selector in settings.harnesses):
            by_remote[parse_remote(entry.run.git_remote or "")].append(entry)
    lines: list[LedgerRow] = []
    code = 0
    for remote, entries in by_remote.items():
        done: list[LedgerRow] = []
        try:
            for line in _read(remote, entries, servers, settings.revert_window_days):
                done.append(line)
        except ForgeError as error:  # One repository's failure costs neither the others nor what was read before it.
            note(f"harness: {error}")
            code = max(code, error.exit_code)
            lines += [_line(entry, str(error)) for entry in entries[len(done) :]]
        finally:
            daemon.ask(SavePulls({line.run_id: line.pull for line in done if line.pull}))
        lines += done
    show_fields(runs=lines) if arguments.json else _present(lines)
    return code


def _read(
    remote: Remote | None, entries: list[CommittingRun], servers: Sequence[Server], days: int
) -> Iterator[LedgerRow]:
    server = remote and server_of(remote, servers)
    if not remote or not server:
        why = f"{remote.host} is not a forge that you named; see --forge" if remote else "it has no remote on a forge"
        yield from (_line(entry, why) for entry in entries)
        return
    with Repository(server, remote.name) as repository:
        ledger = Ledger(repository, entries, days)
        for entry in entries:
            try:
                yield LedgerRow(run_id=entry.run.run_id, name=entry.run.name, pull=ledger.outcome(entry))
            except Unlinked as error:
                yield _line(entry, str(error))


def _line(entry: CommittingRun, reason: str) -> LedgerRow:
    return LedgerRow(run_id=entry.run.run_id, name=entry.run.name, pull=entry.pull, reason=reason)


def _present(lines: list[LedgerRow]) -> None:
    rows = [
        (line.run_id, p.pull_url, p.state, p.review_rounds, p.red_to_green, _WORDS[p.reverted])
        for line in lines
        if (p := line.pull)
    ]
    if rows:
        show_table(("run", "pull request", "state", "review rounds", "red to green", "reverted"), rows)
    for line in lines:
        if line.reason:
            show(f"{line.run_id}: {line.reason}")
    show(f"{plural(len(lines), 'run')} made commits; {len(rows)} linked. Compare them with: harness skills efficacy")
