"""Fills a store with made-up everyday runs, through the store's own handlers."""

import time

from actors.store import ledger  # noqa: F401  It registers its handlers.
from actors.store import runs as store
from actors.store.database import handle, open_database
from protocol.messages.ledger import PullOutcome, SavePulls
from protocol.records import Run, Usage, new_id
from protocol.system import locations

DAY = 86400


def everyday_run(loaded=(), shown=(), *, ok=True, turns=10, tokens=1000, days_ago=1, **fields):
    defaults = {
        "run_id": new_id(),
        "name": "chore/app",
        "kind": "run",
        "trigger": "manual",
        "harness": "chore",
        "model": "small",
        "outcome": "success" if ok else "failed",
    }
    return Run(
        started_at=time.time() - days_ago * DAY,
        turns=turns,
        usage=Usage(input=tokens),
        skills_loaded=tuple(loaded),
        skills_shown=(*loaded, *shown),
        **defaults | fields,
    )


def fill(state, runs, pulls=()):
    """`pulls` are (run id, review rounds, red-to-green cycles, reverted)."""
    state.mkdir(parents=True, exist_ok=True)
    db = open_database(state / locations.STORE)
    with db:
        for run in runs:
            handle(store.SaveRun(run), db)
        link = {"pull_url": "https://forge.invalid/team/app/pulls/1", "state": "merged"}
        by_run_id = {
            run_id: PullOutcome(review_rounds=rounds, red_to_green=cycles, reverted=reverted, **link)
            for run_id, rounds, cycles, reverted in pulls
        }
        handle(SavePulls(by_run_id), db)
    db.close()
