"""The ways that macOS takes to a program's descendants, tried here with this system's `ps`."""

import os
import uuid

from actors.sandbox import reaped
from actors.sandbox.usage import listed_by_ps, listed_in_proc
from tests.support.world import processes_with


async def test_detached_processes_are_found_by_their_mark_or_by_their_descent(monkeypatch, tmp_path):
    monkeypatch.setattr(reaped, "HAS_SUBREAPER", False)
    marker, said = uuid.uuid4().hex, []
    stay = f"echo began; sleep 100; : {marker}"
    script = f"setsid sh -c '({stay}) &'; env -i setsid sh -c '{stay}' & sleep 2"
    program = reaped.Reaped(["/bin/sh", "-c", script], {"PATH": os.defpath}, tmp_path)
    await program.run(b"", said.append, lambda _: None)  # A shell that outlives its child reports that on stderr.
    assert (b"".join(said).split(), processes_with(marker)) == ([b"began"] * 2, [])


def test_ps_and_proc_agree_on_this_process():
    by_ps, in_proc = (next(p for p in listing() if p.pid == os.getpid()) for listing in (listed_by_ps, listed_in_proc))
    assert by_ps.parent == in_proc.parent == os.getppid()
    assert 0.8 < by_ps.resident_bytes / in_proc.resident_bytes < 1.2
