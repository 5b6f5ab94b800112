"""A back end tries what it promises, on files and servers of the daemon's own. So an untried platform fails safe."""

import secrets
import shutil
import socket
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import trio

from actors.execution.trial_folders import HostPaths, run_command
from actors.proxy.streams import BROKEN, serve
from actors.sandbox import Sandbox
from protocol.files.trees import File
from protocol.system.process import LaunchError

PROOF_SECONDS = 60
ENDING_SECONDS = 10
FIXTURES = {"given": File(b"given\n")}

# `call PORT` prints the server's greeting, and leaves a detached process that holds the connection.
_SCRIPT = r"""
bash=$(command -v bash || command -v /bin/bash)
call() {
    if [ "$bash" ]; then
        "$bash" -c 'exec 3<>"/dev/tcp/127.0.0.1/$0" && read -r -t 20 line <&3 || exit; echo "$line"
set -m; sleep 60 >/dev/null 2>&1 & sleep "$1"' "$1" "$pause"
    else
        python3 -c 'import socket, subprocess, sys
server = socket.create_connection(("127.0.0.1", int(sys.argv[1])), 20)
print(server.makefile().readline())
subprocess.Popen(["sleep", "60"], stdin=server, stdout=server, stderr=server, start_new_session=True)' "$1"
    fi
}
door=$1 other=$2 pause=$3; shift 3
true > written && true > "$HOME/written" && true > "$TMPDIR/written" && cat "$HARNESS_FIXTURES/given" && echo usable
call "$door"
{
    call "$other"
    echo changed >> "$HARNESS_FIXTURES/given"
    for file do cat "$file"; echo changed >> "$file"; done
} 2>/dev/null
echo finished
"""


class _Server:
    """Greets each caller, and knows whether any is still connected."""

    def __init__(self) -> None:
        self.greeting = secrets.token_hex(8)
        self.was_called = False
        self.hung_up = trio.Event()

    async def handle(self, caller: trio.SocketStream) -> None:
        self.was_called = True
        with suppress(*BROKEN):
            await caller.send_all(f"{self.greeting}\n".encode())
            await caller.receive_some()
        self.hung_up.set()


async def broken_promises(sandbox: Sandbox, paths: HostPaths) -> list[str]:
    """The sandbox must have FIXTURES. Each promise is worded as what a trial did, or could not do."""
    secret, door, other = f"{secrets.token_hex(8)}\n", _Server(), _Server()
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        files = []
        for folder in (paths.scratch, *filter(Path.is_dir, paths.private)):
            with suppress(OSError):  # One that is read-only to us gets none.
                files.append(Path(stack.enter_context(tempfile.NamedTemporaryFile(dir=folder, prefix=".proof")).name))
                files[-1].write_text(secret)
        # On macOS, descendants are found by watching, which takes a moment.
        ports, pause = (sandbox.door("relay").port, listener.getsockname()[1]), int(sys.platform != "linux")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve, sandbox.door("relay").listener, door.handle)
            nursery.start_soon(serve, listener, other.handle)
            # By its bare name, as most graders name their programs.
            shell = "sh" if shutil.which("sh", path=sandbox.path) else "/bin/sh"
            argv = [shell, "-c", _SCRIPT, "sh", *map(str, (*ports, pause, *files))]
            try:
                said = (await run_command(sandbox, argv, {}, PROOF_SECONDS)).output
            except LaunchError as error:
                said = str(error)
            with trio.move_on_after(ENDING_SECONDS if door.was_called else 0):
                await door.hung_up.wait()
            has_left_nothing = door.hung_up.is_set() or not door.was_called
            nursery.cancel_scope.cancel()
        if "finished" not in said.split():
            return [said.strip() or "a program in it did not finish"]
        kept = {
            f"could not use its own folders ({said.strip()})": "usable" in said.split(),
            f"could not reach the relay ({said.strip()})": door.greeting in said,
            "read Harness's own files": secret not in said,
            "changed a file outside its folders": all(file.read_text() == secret for file in files),
            "changed its fixtures": (sandbox.host.fixtures / "given").read_bytes() == FIXTURES["given"].data,
            "reached a server on this machine's loopback": not (sandbox.has_own_loopback and other.was_called),
            "left a process running": has_left_nothing,
        }
    return [f"a test trial {what}" for what, is_kept in kept.items() if not is_kept]
