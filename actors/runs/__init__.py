"""The `runs` supervisor: one temporary actor for each run. None is ever restarted, since a rerun costs money."""

import importlib
import logging
import pkgutil
import time

import trio

from actors.context import Context
from actors.mail import Envelope
from actors.runs.access import Access
from actors.runs.jobs import Job, Underway, perform
from actors.store.runs import CloseOrphans, ExpireDetails
from actors.supervisor import Ready
from protocol.errors import DaemonError

log = logging.getLogger(__name__)


async def run(context: Context, ready: Ready) -> None:
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)  # Each registers its jobs.
    await context.post.ask(CloseOrphans())
    accesses: dict[str, Access] = {}
    underway = Underway()

    async def start(envelope: Envelope) -> object:
        return await perform(envelope.request, Job(context, envelope, accesses, underway))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(_expire_old_records, context)
        ready()
        await context.post.mailbox("runs").serve(start)


async def _expire_old_records(context: Context) -> None:
    while True:
        try:
            await context.post.ask(ExpireDetails(time.time() - context.config.trace.retention_days * 86400))
        except DaemonError as error:
            log.warning("old run records were not deleted: %s", error)
        await trio.sleep(3600)
