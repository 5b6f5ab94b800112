"""The `utility-model` supervisor, which holds what its two children must not lose in a crash."""

from functools import partial

import trio

from actors.context import Context
from actors.mail import Envelope
from actors.supervisor import Child, Ready, Supervisor
from actors.utility import describer, embeddings
from actors.utility.allowance import DESCRIBING, INDEXING, SEARCHING, Allowance
from actors.utility.line import Health
from protocol.messages.operations import UtilityStatus


def child(context: Context) -> Child:
    allowance = Allowance(context)
    health = {"embeddings": Health(), "describer": Health()}
    # They restart at once, since callers wait in the mailbox meanwhile. It is their probes that back off.
    children = Supervisor(
        [
            Child(name, partial(actor, context, allowance, health[name]), essential=False, max_backoff_seconds=0.1)
            for name, actor in (("embeddings", embeddings.run), ("describer", describer.run))
        ]
    )

    async def status(_: Envelope) -> UtilityStatus:
        reasons = [await allowance.exhausted(share) for share in (SEARCHING, INDEXING, DESCRIBING)]
        return UtilityStatus(
            usd_today=round(allowance.usd, 10),
            tokens_today=allowance.tokens,
            unpriced=tuple(sorted(allowance.unpriced)),
            held_back=next(filter(None, reasons), None),
            failures={use: why for each in health.values() for use, why in each.failures.items() if use != "probe"},
            down=tuple(name for name, each in health.items() if each.outage),
        )

    async def run(ready: Ready) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(context.post.mailbox("utility-model").serve, status)
            nursery.start_soon(allowance.settle_tabs)
            try:
                await children.run(ready)
            finally:
                await allowance.settle_tab()

    return Child("utility-model", run, shutdown_seconds=15, essential=False, supervises=children)
