import argparse
import os

import msgspec

from cli.client import daemon
from cli.skills.reading import no_repo
from cli.terminal import note, show, show_fields
from cli.text import plural
from cli.vcs import clones
from protocol.config import load_config
from protocol.errors import InputError
from protocol.files.decoding import suggest
from protocol.messages.skills import GetIndexState, Reindex, Reindexed, RepoState
from protocol.system import locations

MAX_HARMLESS_NOTICES = 10
SLOW_TO_EMBED = 100


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every [skill_repo.*]")
    parser.epilog = "exit codes: 0 every repo was fetched; 2 none was; 3 some were"


def run(arguments: argparse.Namespace) -> int:
    config = load_config()
    if not config.skill_repo:
        raise InputError(no_repo())
    names = list(dict.fromkeys(arguments.names or config.skill_repo))
    for name in names:
        if name not in config.skill_repo:
            raise InputError(f"no skill repo is named `{name}`; {suggest(name, config.skill_repo)}")
    os.umask(0o077)  # The clones are part of the state.
    changes: dict[str, Reindexed] = {}
    errors: dict[str, str] = {}
    with daemon.connect(locations.state_dir()):  # Held, so that the daemon stays through a long fetch.
        for name in names:
            try:
                with clones.synced(config, name) as commit:
                    changes[name] = daemon.ask(Reindex(name))
                if clones.has_unserved_work(config, name, commit):
                    note(f"note: {name}: its working copy has changes, which are served once on the default branch")
            except InputError as error:
                errors[name] = str(error)
                note(f"harness: {name} was not synced, and keeps its last index: {error}")
        if (fresh := sum(change.added + change.changed for change in changes.values())) >= SLOW_TO_EMBED:
            note(f"Embedding up to {fresh:,} skills")
        state = daemon.ask(GetIndexState(embed=True))
    repos = [repo for repo in state.repos if repo.name in names]
    if arguments.json:
        parts = [(repo, changes.get(repo.name, Reindexed())) for repo in repos]
        rows = [msgspec.to_builtins(a) | msgspec.to_builtins(b) | {"error": errors.get(a.name)} for a, b in parts]
        show_fields(repos=rows, embedding_error=state.embedding_error)
    for repo in repos:
        if repo.name in changes:
            _report(repo, changes[repo.name], quietly=arguments.json)
    if missing := sum(repo.without_vector for repo in repos):
        note(f"warning: no vector for {plural(missing, 'skill')}: {state.embedding_error}")
        note("Search finds them by their words. A running daemon keeps trying, and so does the next sync.")
    return 0 if not errors else 3 if changes else 2


def _report(repo: RepoState, change: Reindexed, *, quietly: bool) -> None:
    if not quietly:
        counts = [f"{count:,} {what}" for what, count in msgspec.structs.asdict(change).items() if count]
        show(f"{repo.name}: {plural(repo.skills, 'skill')} at {repo.commit:.12} ({', '.join(counts) or 'no change'})")
    for notice in repo.notices:
        if notice.fault:
            note(f"warning: {repo.name}: {notice.file} is left out: {notice.cause}")
    harmless = [] if quietly else [notice for notice in repo.notices if not notice.fault]
    for notice in harmless[:MAX_HARMLESS_NOTICES]:
        note(f"note: {repo.name}: {notice.file}: {notice.cause}")
    if len(harmless) > MAX_HARMLESS_NOTICES:
        note(f"note: {repo.name}: and {len(harmless) - MAX_HARMLESS_NOTICES:,} more, which --json lists")
