"""The store-writer, which alone opens the database. It commits requests in batches, and a reply means durable."""

import importlib
import pkgutil

import apsw
import trio

from actors.context import Context
from actors.mail import as_reply
from actors.store.database import handle, open_database
from actors.supervisor import Ready
from protocol import places
from protocol.errors import DaemonError

MAX_BATCH = 128

_FILE_FAULTS = (apsw.FullError, apsw.IOError, apsw.CorruptError, apsw.BusyError, apsw.ReadOnlyError)


async def run(context: Context, ready: Ready) -> None:
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)  # Each registers its handlers.
    mailbox = context.post.mailbox("store-writer")
    db = await trio.to_thread.run_sync(open_database, context.state / places.STORE)
    try:
        with mailbox.opened():
            ready()
            while True:
                batch = await mailbox.take(MAX_BATCH)
                replies = await trio.to_thread.run_sync(_commit, db, [envelope.request for envelope in batch])
                for envelope, reply in zip(batch, replies, strict=True):
                    mailbox.settle(envelope, reply)
    finally:
        db.close()


def _commit(db: apsw.Connection, requests: list[object]) -> list[object]:
    try:
        with db:
            replies = [_apply(db, request) for request in requests]
    except _FILE_FAULTS as error:
        if len(requests) > 1:  # One large write must not take the rest of its batch with it.
            return [reply for request in requests for reply in _commit(db, [request])]
        return [DaemonError(f"the store {db.filename} failed: {error}")]
    return replies


def _apply(db: apsw.Connection, request: object) -> object:
    db.execute("SAVEPOINT request")
    try:
        reply = handle(request, db)
    except _FILE_FAULTS:
        raise  # SQLite may have rolled the whole transaction back.
    except Exception as error:
        db.execute("ROLLBACK TO request")
        reply = as_reply(error, request)
    db.execute("RELEASE request")
    return reply
