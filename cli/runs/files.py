"""Writes out the files that a trial's agent made."""

from pathlib import Path

from cli.client import daemon
from cli.terminal import note, show, show_fields
from cli.text import one_line, plural
from protocol.errors import InputError
from protocol.files.trees import File, write_tree
from protocol.messages.history import GetChanges, GetRun


def write_files(state: Path, given_id: str | None, folder: Path, *, as_json: bool) -> None:
    if not given_id:
        raise InputError("--files needs a run's id, as in `harness runs last --files DIR`")
    run = daemon.ask(GetRun(given_id), state).run
    if run.kind != "trial":
        raise InputError(f"{run.run_id} is not a trial, so none of its files are kept")
    changes = daemon.ask(GetChanges(run.run_id), state)
    if changes is None:
        raise InputError(f"the files of {run.run_id} are not stored: it has not ended, it was lost, or they expired")
    # A link could lead out of the folder, and git would obey the config and hooks of a `.git`.
    files = {
        name: File(file.data, "folder" if file.kind == "folder" else "file")
        for name, file in changes.written.items()
        if file.kind != "link" and not {".git", "..", ""} & set(name.lower().split("/"))
    }
    try:
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty; name a new folder, so that nothing is overwritten")
        write_tree(files, folder)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    rest = {
        "masked": [name for name in changes.altered if name in files],
        "left_out": [name for name in dict.fromkeys((*changes.written, *changes.altered)) if name not in files],
        "deleted": list(changes.deleted),
    }
    if as_json:
        show_fields(run_id=run.run_id, folder=str(folder), written=list(files), **rest)
        return
    show(f"Wrote {plural(len(files), 'file')} to {folder}")
    titles = ("With a secret masked", "Left out, as a link, a part of .git or too large", "The agent deleted")
    for title, names in zip(titles, rest.values(), strict=True):
        if names:
            note(f"{title}: {one_line(', '.join(names), 300)}")
