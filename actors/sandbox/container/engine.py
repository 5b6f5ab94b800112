"""Starts a container with the guest as its first process, and sees it removed."""

import secrets
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from actors.sandbox.container.link import Channel, Link
from protocol.messages.containers import Container
from protocol.secrets.redaction import Redactor
from protocol.system.process import LaunchError, Process, Tail

LABEL = "harness.trial"
END_SECONDS = 60

_GUEST = Path(__file__).with_name("guest.py").read_bytes()
_PYTHON = ("-I", "-S", "-c", f"import sys; exec(sys.stdin.buffer.read({len(_GUEST)}))")
# An engine's log would keep all that passes through the streams, the trial's secrets included.
_FLAGS = "--rm --interactive --init=false --pull=never --log-driver=none --no-healthcheck --user=0 --entrypoint=python3"


@asynccontextmanager
async def linked(
    container: Container, flags: Sequence[str], on_connection: Callable[[str, Channel], Awaitable[None]]
) -> AsyncIterator[Link]:
    """The link stays up while the body is being cancelled, since a trial's files are still to be copied out then."""
    name, link, said = f"harness-{secrets.token_hex(8)}", Link(on_connection), Tail()
    options = (*_FLAGS.split(), f"--name={name}", f"--label={LABEL}", *flags, *container.run_args)
    try:
        client = await trio.lowlevel.open_process(
            [*container.engine, "run", *options, container.image, *_PYTHON],
            env=dict(container.engine_env),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise LaunchError(f"{container.engine[0]} cannot be started: {error.strerror}") from None
    ending, ended = trio.Event(), trio.Event()

    async def write() -> None:
        assert client.stdin
        with suppress(trio.BrokenResourceError):
            await client.stdin.send_all(_GUEST)
        await link.write_to(client.stdin)

    async def read_errors() -> None:
        assert client.stderr
        async for chunk in client.stderr:
            said.add(bytes(chunk))
        ended.set()

    async def read() -> None:
        assert client.stdout
        await link.read_from(client.stdout)
        with trio.move_on_after(1):
            await ended.wait()
        link.lose(f"the container ended. {said.text(Redactor()).strip()[-1000:]}".strip())

    async def attend() -> None:
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as nursery:
                for task in (write, read, read_errors):
                    nursery.start_soon(task)
                await ending.wait()
                link.hang_up()
                with trio.move_on_after(END_SECONDS):
                    await client.wait()
                nursery.cancel_scope.cancel()
            await _clear_away(container, name, client)

    failure = None
    async with trio.open_nursery() as nursery:
        nursery.start_soon(attend)
        try:
            yield link
        except Exception as error:  # Kept out of the nursery, which would wrap it.
            failure = error
        finally:
            ending.set()
    if failure:
        raise failure


async def _clear_away(container: Container, name: str, client: trio.Process) -> None:
    """An engine that ended well has removed the container itself."""
    if client.returncode != 0:
        client.kill()
        remove = Process([*container.engine, "rm", "--force", name], dict(container.engine_env), Path("/"))
        with trio.move_on_after(END_SECONDS), suppress(LaunchError):
            await remove.run(b"", Tail().add, Tail().add)
        await client.wait()
    for stream in filter(None, (client.stdin, client.stdout, client.stderr)):
        await stream.aclose()
