"""Takes up a suite run that was cut short, if it would still measure the same thing."""

import dataclasses
from collections.abc import Sequence

import msgspec
import trio
from msgspec.structs import replace

from cli.client import Client
from cli.planning.experiment import Experiment
from cli.statistics import TOLERANCE
from cli.text import money
from cli.verdicts.plan import SkillPlan, SuitePlan
from protocol.errors import HarnessError, InputError
from protocol.messages.history import CountOpenRuns, GetSuiteRun, StoredSuiteRun
from protocol.records import IMPROVEMENT, TRY, Trial, known_spend

SETTLE_SECONDS = 60


async def claim(client: Client, suite_run_id: str) -> str:
    """Only one command at a time works on a suite run."""
    if not await client.claim(f"suite run {suite_run_id}"):
        raise InputError(f"another command is working on suite run {suite_run_id}; wait for it, or stop it")
    return suite_run_id


async def settled_run(client: Client, given_id: str) -> StoredSuiteRun:
    """Claims it, and waits for the runs of a killed command to be closed: one may have just finished."""
    suite_run_id = await claim(client, (await client.ask(GetSuiteRun(given_id))).suite_run.suite_run_id)
    with trio.move_on_after(SETTLE_SECONDS):
        while await client.ask(CountOpenRuns(suite_run_id)):  # noqa: ASYNC110
            await trio.sleep(0.05)
    return await client.ask(GetSuiteRun(suite_run_id))


async def stored_run(client: Client, given_id: str) -> tuple[StoredSuiteRun, SkillPlan | SuitePlan]:
    stored = await settled_run(client, given_id)
    suite_run_id = stored.suite_run.suite_run_id
    if stored.suite_run.kind == IMPROVEMENT:
        raise InputError(f"{suite_run_id} is a search; use `harness eval improve --resume {suite_run_id}`")
    if stored.suite_run.kind == TRY:
        raise InputError(f"{suite_run_id} is a try, which gives no verdict. Make another with `harness eval try`")
    if stored.suite_run.kind == "skill":
        return stored, msgspec.json.decode(stored.plan, type=SkillPlan)
    plan = msgspec.json.decode(stored.plan, type=SuitePlan)
    if plan.options is None or (stored.suite_report and stored.suite_report.expired):
        raise InputError(f"the answers of {suite_run_id} have expired, or are from Harness 0.1.0; run the suite again")
    return stored, plan


def resumed(experiment: Experiment, stored: StoredSuiteRun, before: SkillPlan | SuitePlan) -> Experiment:
    """Trials of two versions must never meet in one verdict."""
    suite_run, old, new = stored.suite_run, _identity(before), _identity(experiment.plan)
    changed = [what for what in old if old[what] != new.get(what, old[what])]
    if changed:
        causes = changed[0] if changed[0] == _SUBJECTS else " and ".join(changed)
        raise InputError(
            f"suite run {suite_run.suite_run_id} cannot be resumed, since {causes} changed. "
            "Undo that, or run again without --resume"
        )
    spent = known_spend(stored.trials)
    if suite_run.verdict == "partial" and spent >= experiment.max_cost_usd - TOLERANCE:
        raise HarnessError(
            f"suite run {suite_run.suite_run_id} has spent {money(spent)}, and its cap is "
            f"{money(experiment.max_cost_usd)}. Resume it with a higher --max-cost-usd, which covers the whole run"
        )
    outline = experiment.outline and replace(experiment.outline, started_at=suite_run.started_at)
    is_spoiled = isinstance(before, SkillPlan) and suite_run.verdict != "pass"
    trials = [t.set_aside("its set-up was in doubt") if is_spoiled and not t.conditions else t for t in stored.trials]
    earlier = _without_split_pairs(experiment, trials)
    return dataclasses.replace(experiment, suite_run=suite_run, earlier=earlier, outline=outline)


def _without_split_pairs(experiment: Experiment, trials: Sequence[Trial]) -> list[Trial]:
    """Where the agent has been updated, half a pair runs again, or its arms would differ in the agent too."""
    finished = {(t.measurement, t.case, t.arm, t.trial) for t in trials if t.score is not None or t.ungraded}

    def is_split(trial: Trial) -> bool:
        comparison = experiment.comparisons[trial.measurement]
        if comparison.plan is None or (task := comparison.tasks.get((trial.case, trial.arm))) is None:
            return False
        arms = comparison.plan.arms if task.case.is_scored else (trial.arm,)
        is_whole = all((trial.measurement, trial.case, arm, trial.trial) in finished for arm in arms)
        return not is_whole and trial.agent_version != task.template.agent_version

    return [
        trial.set_aside("the agent was updated before its pair ran") if is_split(trial) else trial for trial in trials
    ]


_SUBJECTS = "the set of skills or targets"


def _identity(plan: SkillPlan | SuitePlan) -> dict[str, str]:
    if isinstance(plan, SuitePlan):
        return plan.identity
    each = {f"{what} ({one.title})": value for one in plan.measurements for what, value in one.identity.items()}
    return {_SUBJECTS: str([(one.title, one.folder) for one in plan.measurements]), **each}
