"""One row for each call, queued so that no call waits for the disk. Replies are not kept."""

import hashlib
import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import trio

from actors.messages import Grant
from actors.runtime.context import Context
from actors.store.calls import LogCall
from protocol.errors import InputError
from protocol.messages.skills import RECEIPT_PREFIX
from protocol.records import new_id
from protocol.secrets.redaction import Redactor

log = logging.getLogger(__name__)

MAX_ARGUMENT_BYTES = 4096


@dataclass
class CallEntry:
    """What a tool fills in as it goes."""

    redactor: Redactor
    receipt: str | None
    reply: str = ""
    shown: tuple[str, ...] = ()
    loaded: str | None = None
    degraded: str | None = None


@contextmanager
def logged(context: Context, grant: Grant, tool: str, arguments: dict[str, Any]) -> Iterator[CallEntry]:
    caller, began, started_at = grant.caller, time.monotonic(), time.time()
    redactor = Redactor({**caller.secrets, "HARNESS_MCP_TOKEN": grant.token})
    call = CallEntry(redactor, RECEIPT_PREFIX + new_id() if grant.bridge else None)
    outcome = "upstream_error"
    try:
        yield call
        outcome = "ok"
    except InputError:
        outcome = "tool_error"
        raise
    except trio.Cancelled:
        outcome = "cancelled"
        raise
    finally:
        keep = context.config.mcp.call_log_args
        canonical = _canonical(arguments).encode(errors="replace")
        row = LogCall(
            ts=started_at,
            latency_ms=(time.monotonic() - began) * 1000,
            run_id=grant.run_id,
            bridge=grant.bridge,
            receipt=call.receipt,
            trial=grant.is_trial,
            harness=caller.harness,
            adapter=caller.adapter,
            model=caller.model,
            config_hash=caller.config_hash,
            tool=redactor.text(tool, 200),
            args_hash=None if keep == "none" else hashlib.sha256(canonical).hexdigest(),
            args=redactor.text(_canonical(redactor.within(arguments)), MAX_ARGUMENT_BYTES)
            if keep == "redacted"
            else None,
            outcome=outcome,
            degraded=call.degraded,
            response_bytes=len(call.reply.encode(errors="replace")),
            shown=call.shown,
            loaded=call.loaded,
        )
        if not context.post.tell(row):
            log.warning("the store is too busy: a call of %s was not logged", row.tool)


def _canonical(arguments: object) -> str:
    return json.dumps(arguments, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
