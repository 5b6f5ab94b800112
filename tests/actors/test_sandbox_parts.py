import json
import os
import subprocess

import pytest
import trio

from actors.execution.runner_files import originals_in_workspace
from actors.execution.workspace import snapshot
from actors.sandbox.reaped import Allowed, Reaped
from actors.sandbox.srt import watch_denials
from actors.sandbox.toolchains import MAX_SHOWN_PATHS, installations
from protocol.agents import machine
from tests.support.world import HARNESS, write_files


async def test_landlock_starts_a_bare_name_when_our_python_is_hidden(tmp_path):
    readable = [folder for folder in ("/usr/bin", "/bin", "/lib", "/lib64") if os.path.exists(folder)]
    process = Reaped(["true"], {"PATH": "/usr/bin:/bin"}, tmp_path, Allowed(readable, []))
    await process.run(b"", print, print)
    assert process.exit_code == 0


def test_a_huge_folder_on_path_shows_its_programs_and_stays_within_bounds(tmp_path):
    write_files(tmp_path, {f"{n}.dll": "" for n in range(1000)} | {"notes/a.txt": "", "tool.sh": ""})
    shown = installations([tmp_path], [], set(), [])
    assert len(shown) == MAX_SHOWN_PATHS and tmp_path / "tool.sh" in shown


def test_windows_drives_are_left_off_a_trials_path(tmp_path, monkeypatch):
    write_files(tmp_path, {"mounts": "C:\\134 /mnt/c 9p rw,aname=drvfs;path=C:\\ 0 0\n/dev/sdb /mnt/d ext4 rw 0 0\n"})
    monkeypatch.setattr(machine, "MOUNTS", tmp_path / "mounts")
    monkeypatch.setenv("PATH", "/usr/bin:/mnt/c/Windows/System32:/mnt/d/tools:/mnt/cd:.")
    assert machine.trial_path() == "/usr/bin:/mnt/d/tools:/mnt/cd"


async def test_connections_that_seatbelt_denies_are_reported(tmp_path):
    denied = ("network-outbound remote:*:443", "network-outbound 10.0.0.7:80", "network-outbound /var/run/a", "mach-x")
    lines = "\n".join(json.dumps({"eventMessage": f"Sandbox: java(7) deny(1) {what}\nCMD64_"}) for what in denied)
    write_files(tmp_path, {"lines": f"{lines}\n", "log": f"#!/bin/sh\ncat {tmp_path}/lines"})
    await trio.Path(tmp_path / "log").chmod(0o755)
    reported = []

    async def report(*place):
        reported.append(place)

    await watch_denials(str(tmp_path / "log"), "a command", report)
    assert reported == [("*", 443), ("10.0.0.7", 80)]


@pytest.mark.parametrize(
    ("name", "steers"),
    [
        ("spec/openapi.yaml", False),
        ("api_spec.json", False),
        ("tests/plan.md", False),
        ("spec/spec_helper.rb", True),
        ("tests/helper.py", True),
        ("test_all.txt", True),
        ("phpunit.xml", True),
    ],
)
def test_a_document_that_the_agent_writes_steers_no_test(tmp_path, name, steers):
    start = snapshot(tmp_path, {})
    write_files(tmp_path, {name: "new"})
    assert (name in originals_in_workspace(tmp_path, start, {}, ())) == steers


@pytest.mark.parametrize("program", [HARNESS, f"{HARNESS}d"])
def test_both_programs_start_beside_a_projects_own_packages(tmp_path, program):
    write_files(tmp_path, {f"{name}/__init__.py": "raise SystemExit(9)" for name in ("cli", "protocol", "actors")})
    subprocess.run([program, "--help"], env={"PYTHONPATH": f".:{tmp_path}"}, cwd=tmp_path, check=True)
