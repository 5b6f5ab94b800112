"""Keeps what grading a trial needs and the store does not have, so that an interruption does not cost the trial.

That is its files that are too large or masked, and the results of tests that needed its container or its servers.
They stay in the private temporary folder where its workspace was.
"""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from actors.execution.packed import PackedFiles
from actors.execution.scratch import UNGRADED
from actors.runtime import folders
from protocol.files.trees import MAX_TREE_BYTES, File, digest, write_file
from protocol.messages.runs import Findings, Probes, WorkspaceSpec
from protocol.secrets.redaction import Redactor


def _folder(scratch: Path, run_id: str) -> Path:
    return scratch.parent / UNGRADED / run_id


def set_aside(scratch: Path, run_id: str, source: Path, names: Iterable[str], redactor: Redactor) -> None:
    """All of them or none. The run's own secrets are masked even here."""
    folder, room = _folder(scratch, run_id), MAX_TREE_BYTES
    draft, packed = folder.with_suffix(".draft"), PackedFiles(redactor)
    with suppress(OSError):
        for name in names:
            room -= (source / name).lstat().st_size
            file = folders.read(source / name) if room >= 0 else None
            is_secret = redactor.known(name.encode()) != name.encode() or (file and packed.hides_a_secret(file.data))
            if room < 0 or is_secret:
                folders.remove_tree(draft)
                return
            if file:
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                write_file(str(draft / name), File(redactor.known(file.data), file.kind))
        draft.mkdir(parents=True, exist_ok=True)
        draft.rename(folder)


def bring_back(scratch: Path, run_id: str, target: Path) -> bool:
    """Whether there were any."""
    folder = _folder(scratch, run_id)
    for path in folder.rglob("*"):
        if (file := folders.read(path)) and file.kind != "folder":
            folders.lay_over(target, {str(path.relative_to(folder)): file})
    return folder.is_dir()


def discard(scratch: Path, run_id: str) -> None:
    shutil.rmtree(_folder(scratch, run_id), ignore_errors=True)


def keep_test_results(scratch: Path, run_id: str, spec: WorkspaceSpec, probes: Probes, findings: Findings) -> None:
    """Of the files that were read, only a Harbor task's reward is kept. The others are raw, and can be rebuilt."""
    kept = msgspec.structs.replace(findings, contents=findings.contents if spec.task else {})
    with suppress(OSError):
        path = _results_file(scratch, run_id, spec, probes)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.msgpack.encode(kept))


def kept_test_results(scratch: Path, run_id: str, spec: WorkspaceSpec, probes: Probes) -> Findings | None:
    """Only those of these very tests."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(_results_file(scratch, run_id, spec, probes).read_bytes(), type=Findings)
    return None


def _results_file(scratch: Path, run_id: str, spec: WorkspaceSpec, probes: Probes) -> Path:
    task = spec.task and (spec.task.verifier_user, spec.task.verifier_env, spec.task.verifier_seconds)
    return _folder(scratch, f"{run_id}-tests") / digest((probes.commands, spec.checks, spec.may_edit, task))
