"""Takes up a suite run that was cut short, if it would still measure the same thing."""

import msgspec
import trio

from cli.evals.plan import Options, Plan
from cli.reports.aggregate import known_spend
from cli.session import Session
from cli.statistics import TOLERANCE
from cli.terminal import money
from protocol.errors import HarnessError, InputError
from protocol.messages.history import CountOpenRuns, GetSuiteRun, StoredSuiteRun

SETTLE_SECONDS = 60


async def claim(session: Session, suite_run_id: str) -> None:
    """Only one command at a time works on a suite run."""
    if not await session.claim(f"suite run {suite_run_id}"):
        raise InputError(f"another command is working on suite run {suite_run_id}; wait for it, or stop it")


async def stored_run(session: Session, given_id: str) -> tuple[StoredSuiteRun, Plan]:
    """Claims it, and waits for the runs of a killed command to be closed: one may have just finished."""
    suite_run = (await session.ask(GetSuiteRun(given_id))).suite_run
    if suite_run.kind != "skill":
        raise InputError(f"{suite_run.suite_run_id} is a run of a plain suite, not of a skill's cases")
    await claim(session, suite_run.suite_run_id)
    with trio.move_on_after(SETTLE_SECONDS):
        while await session.ask(CountOpenRuns(suite_run.suite_run_id)):  # noqa: ASYNC110
            await trio.sleep(0.05)
    stored = await session.ask(GetSuiteRun(suite_run.suite_run_id))
    return stored, msgspec.json.decode(stored.plan, type=Plan)


def merged(stored: Options, given: Options) -> Options:
    """The first command's options, but for those that are given again."""
    again = {name: value for name, value in msgspec.structs.asdict(given).items() if value}
    return msgspec.structs.replace(stored, **again)


def check_unchanged(stored: StoredSuiteRun, before: Plan, now: Plan) -> None:
    """Trials of two versions must never meet in one verdict."""
    if causes := _changes(before, now):
        raise InputError(
            f"suite run {stored.suite_run.suite_run_id} cannot be resumed, since {causes} changed. "
            "Undo that, or run again without --resume, which reuses the trials that still apply"
        )
    spent = known_spend(stored.trials)
    if stored.suite_run.verdict == "partial" and spent >= now.max_cost_usd - TOLERANCE:
        raise HarnessError(
            f"suite run {stored.suite_run.suite_run_id} has spent {money(spent)}, and its cap is "
            f"{money(now.max_cost_usd)}. Resume it with a higher --max-cost-usd, which covers the whole run"
        )


def _changes(before: Plan, now: Plan) -> str:
    subjects = [[(planned.skill, planned.target) for planned in plan.measurements] for plan in (before, now)]
    if subjects[0] != subjects[1]:
        return "the set of skills or targets"
    return " and ".join(
        f"{what} ({old.skill} on {old.target})"
        for old, new in zip(before.measurements, now.measurements, strict=True)
        for what in old.identity
        if old.identity[what] != new.identity.get(what)
    )
