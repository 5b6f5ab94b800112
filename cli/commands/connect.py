import argparse
import sys

from cli.connect.agents import CHANGES
from cli.terminal import note, show, show_fields
from protocol.config import load_config
from protocol.system import locations


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("adapter", choices=CHANGES, metavar="ADAPTER", help=" or ".join(CHANGES))
    parser.add_argument("--undo", action="store_true", help="remove what this command added")
    parser.add_argument("--dry-run", action="store_true", help="show the change and make none")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask; it only asks at a terminal")


def run(arguments: argparse.Namespace) -> int:
    adapter, wanted = arguments.adapter, not arguments.undo
    # With a bad config no daemon starts, and the hook has nobody to tell.
    serves_skills = wanted and bool(load_config().skill_repo)
    changes = CHANGES[adapter](wanted)
    for change in changes:
        (note if arguments.json else show)(f"{change.diff}\n")
    if changes and not arguments.dry_run:
        if sys.stdin.isatty() and not arguments.yes:
            note("Make this change? [y/N]")
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                note("Nothing was changed.")
                return 3
            changes = CHANGES[adapter](wanted)  # A running agent may have saved its settings in the meantime.
        for change in changes:
            change.apply()
    if arguments.json:
        files = [{"file": str(change.path), "diff": change.diff} for change in changes]
        show_fields(adapter=adapter, applied=not arguments.dry_run, changes=files)
    elif not changes:
        show(f"{adapter} is {'already' if wanted else 'not'} connected. Nothing was changed.")
    elif arguments.dry_run:
        show("Nothing was changed.")
    elif wanted:
        show(f"{adapter} is connected: its new sessions appear in `harness runs`.")
        if not serves_skills:
            show(f"It has no skills to search until {locations.config_file()} has a [skill_repo].")
        show(f"To undo this: harness connect {adapter} --undo")
    else:
        show(f"{adapter} is no longer connected. Its recorded runs stay.")
    return 0
