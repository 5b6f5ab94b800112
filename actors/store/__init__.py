"""The store-writer, which alone opens the database. It commits requests in batches, and a reply means durable."""

import importlib
import logging
import pkgutil
from typing import NamedTuple

import apsw
import trio

from actors.runtime.context import Context
from actors.runtime.mail import as_reply
from actors.runtime.supervisor import Ready
from actors.store.database import handle, open_database
from actors.store.disk_reserve import DiskReserve
from actors.store.projections import follow, take, watch
from actors.store.runs import SaveRun
from protocol.config import Config
from protocol.errors import DaemonError
from protocol.messages import Request
from protocol.system import locations

log = logging.getLogger(__name__)

MAX_BATCH = 128

_FILE_FAULTS = (apsw.FullError, apsw.IOError, apsw.CorruptError, apsw.BusyError, apsw.ReadOnlyError)


class _Done(NamedTuple):
    reply: object
    news: tuple[Request[None], ...] = ()


async def run(context: Context, ready: Ready) -> None:
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)  # Each registers its handlers.
    mailbox = context.post.mailbox("store-writer")
    db = await trio.to_thread.run_sync(open_database, context.state / locations.STORE)
    reserve = DiskReserve(context.state)
    own_thread = trio.CapacityLimiter(1)  # So that it never queues behind workspaces being built.
    try:
        watch(db)
        with mailbox.opened():
            ready()
            while True:
                batch = await mailbox.take(MAX_BATCH)
                requests = [envelope.request for envelope in batch]
                done = await trio.to_thread.run_sync(commit, db, requests, context.config, reserve, limiter=own_thread)
                for envelope, (reply, news) in zip(batch, done, strict=True):
                    mailbox.settle(envelope, reply)
                    for message in news:
                        context.post.tell(message)
    finally:
        reserve.release()  # CI may cache the state directory.
        db.close()


def commit(db: apsw.Connection, requests: list[object], config: Config, reserve: DiskReserve) -> list[_Done]:
    try:
        with db:
            done = [_apply(db, request, config, reserve) for request in requests]
    except _FILE_FAULTS as error:
        if isinstance(error, apsw.FullError | apsw.IOError) and reserve.release():
            with reserve.spent():
                return commit(db, requests, config, reserve)
        if len(requests) > 1:  # One large write must not take the rest of its batch with it.
            return [each for request in requests for each in commit(db, [request], config, reserve)]
        return [_Done(DaemonError(f"the store {db.filename} failed: {error}"))]
    return done


def _apply(db: apsw.Connection, request: object, config: Config, reserve: DiskReserve) -> _Done:
    db.execute("SAVEPOINT request")
    try:
        if _opens_a_run(db, request):
            reserve.hold()
        reply = handle(request, db)
    except _FILE_FAULTS:
        raise  # SQLite may have rolled the whole transaction back.
    except Exception as error:
        db.execute("ROLLBACK TO request")
        reply = as_reply(error, request)
    db.execute("RELEASE request")
    return _Done(reply, _follow_up(db, config))


def _opens_a_run(db: apsw.Connection, request: object) -> bool:
    if not isinstance(request, SaveRun) or request.run.outcome != "running":
        return False
    return not db.execute("SELECT 1 FROM runs WHERE run_id = ?", (request.run.run_id,)).get


def _follow_up(db: apsw.Connection, config: Config) -> tuple[Request[None], ...]:
    """Book-keeping that fails must not cost the trial that it is about."""
    rows = take(db)
    if not rows:
        return ()
    db.execute("SAVEPOINT projections")
    try:
        news = tuple(follow(db, rows, config))
    except _FILE_FAULTS:
        raise
    except Exception:
        log.exception("a write was kept, but is missing from the metrics")
        db.execute("ROLLBACK TO projections")
        news = ()
    db.execute("RELEASE projections")
    return news
