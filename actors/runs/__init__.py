"""The `runs` actor, with a temporary child for each trial or run. None is restarted, since a rerun costs money."""

import logging
import time

import trio

from actors.runs.dispatcher import Dispatcher
from actors.runtime.context import Context
from actors.runtime.supervisor import Child, Ready, Supervisor
from actors.store.runs import close_orphans, expire_details
from protocol.errors import DaemonError

log = logging.getLogger(__name__)


def child(context: Context) -> Child:
    children = Supervisor([])

    async def run(ready: Ready) -> None:
        await context.post.ask(close_orphans())
        async with trio.open_nursery() as nursery:
            await nursery.start(lambda task_status: children.run(task_status.started))
            nursery.start_soon(_expire_old_records, context)
            ready()
            await context.post.mailbox("runs").serve(Dispatcher(context, children).handle)

    return Child("runs", run, shutdown_seconds=60, supervises=children)


async def _expire_old_records(context: Context) -> None:
    while True:
        try:
            await context.post.ask(expire_details(time.time() - context.config.trace.retention_days * 86400))
        except DaemonError as error:
            log.warning("old run records were not deleted: %s", error)
        await trio.sleep(3600)
