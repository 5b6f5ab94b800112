"""Earlier trials that a measurement can count instead of paying for them again.

No key can hold a whole machine, so only whole pairs, which ran side by side, are counted again.
"""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby

from msgspec.structs import replace

from cli.client import Client
from cli.planning.experiment import Comparison
from cli.statistics import TOLERANCE, difference, moments
from cli.verdicts.doubts import OF_THE_SET_UP
from cli.verdicts.plan import SkillPlan
from cli.verdicts.rule import HIGHEST_Z
from cli.verdicts.several_arms import pairs_with_trials
from protocol.messages.history import FindTrials, SaveTrials
from protocol.messages.reports import GetPastResults
from protocol.messages.runs import RunTrial
from protocol.models.prices import Price, price
from protocol.records import Trial
from protocol.reports.skills import SkillReport

MAX_AGE_SECONDS = 24 * 3600
MAX_EARLIER_VERDICTS = 20


class TrialCache:
    def __init__(self, comparison: Comparison, stored: Iterable[Trial] = (), counted: Collection[Trial] = ()) -> None:
        self._tasks, plan = comparison.tasks, comparison.plan
        self._arms, self._can_pool = plan.arms if plan else (), not (plan and plan.contenders)
        self._tested = plan.tested if plan else ""
        self._scored_cases = [case.name for case in plan.cases if case.scored] if plan else []
        matching, usable = self._matching(stored), list[Trial]()
        for target in dict.fromkeys(trial.target for trial in matching):
            on_it = ([trial for trial in trials if trial.target == target] for trials in (matching, counted))
            usable += _since_the_last_change(_of_one_model(*on_it))
        counts = Counter((_origin(trial), trial.case, trial.arm) for trial in usable)
        arms = dict.fromkeys(self._scored_cases, self._arms)
        self._queues: defaultdict[tuple[str, str], deque[Trial]] = defaultdict(deque)
        taken = Counter[tuple[str, str, str]]()
        for trial in usable:
            origin = _origin(trial)
            taken[origin, trial.case, trial.arm] += 1
            partners = min(counts[origin, trial.case, arm] for arm in arms.get(trial.case, (trial.arm,)))
            # A change's trials may run alone, and its base's only beside them. The candidates of `eval compare` stop
            # at different times, and only the same comparison has their key. Ungraded work is never thrown away.
            if plan and plan.is_of_a_change:
                is_usable = counts[origin, trial.case, self._tested] > 0
            else:
                is_usable = taken[origin, trial.case, trial.arm] <= partners or bool(plan and plan.contenders)
            if is_usable or (
                trial.ungraded and trial.skill_version == self._tasks[trial.case, trial.arm].template.skill_version
            ):
                self._queues[trial.case, trial.arm].append(replace(trial, borrowed=False))
        queued = (trial for queue in self._queues.values() for trial in queue)
        self._known_models = {(trial.target, trial.served_model) for trial in queued if trial.served_model}

    def take(self, case: str, arm: str, number: int) -> Trial | None:
        if not self._queues[case, arm]:
            return None
        stored, task = self._queues[case, arm].popleft(), self._tasks[case, arm]
        labels = ("suite_run_id", "measurement", "repo", "skill", "skill_version", "target")
        return replace(
            _at_todays_price(stored, task.source.agent.prices if isinstance(task.source, RunTrial) else {}),
            **{name: getattr(task.template, name) for name in labels},
            trial=number,
            attempt=1,
            reused_from=_origin(stored),
            pooled=False,
            judge_cost_usd=0.0,
            known_judge_cost_usd=0.0,
        )

    def take_pooled(self) -> list[Trial]:
        """All the trials of a version that several suite runs have drawn. Of one run's, the gate retraces the steps."""
        cases = self._scored_cases if self._can_pool else []
        if len({_origin(trial) for case in cases for trial in self._queues[case, self._tested]}) < 2:
            return []
        slots = [
            (case, arm, n + 1) for case in cases for arm in self._arms for n in range(len(self._queues[case, arm]))
        ]
        taken = (self.take(*slot) for slot in slots)
        return [replace(trial, pooled=True) for trial in taken if trial]

    def is_outdated_by(self, fresh: Trial) -> bool:
        """Whether a new run was served by another model than the stored ones."""
        known = {model for target, model in self._known_models if target == fresh.target}
        return bool(fresh.served_model and known and fresh.served_model not in known)

    def _matching(self, stored: Iterable[Trial]) -> list[Trial]:
        """Each run once, in the order of its suite run, under the name that its arm has now."""
        templates = (task.template for task in self._tasks.values() if task.template.conditions)
        arms = {(t.conditions, t.grading, t.case_version): t for t in templates}
        found: dict[str, Trial] = {}
        for trial in stored:
            now = arms.get((trial.conditions, trial.grading, trial.case_version))
            if now and (trial.run_id not in found or found[trial.run_id].ungraded):
                found[trial.run_id] = replace(trial, arm=now.arm, target=now.target)
        began = {_origin(trial): trial.started_at for trial in sorted(found.values(), key=lambda t: -t.started_at)}
        return sorted(found.values(), key=lambda trial: began[_origin(trial)])


def _origin(trial: Trial) -> str:
    return trial.reused_from or trial.suite_run_id


def _of_one_model(trials: list[Trial], counted: Collection[Trial]) -> list[Trial]:
    """Those of the model that served last, but for the ones that a resumed run has already."""
    newest = max((t for t in trials if t.served_model), key=lambda trial: trial.started_at, default=None)
    model = newest and newest.served_model
    # A run that was stopped before the model answered names no model. It goes with the rest of its suite run.
    stale = {_origin(t) for t in trials if t.served_model not in (None, model)}
    stale -= {_origin(t) for t in trials if t.served_model and t.served_model == model}
    begun_on = {trial.served_model for trial in counted if trial.score is not None} - {None}
    seen = {trial.run_id for trial in counted}
    fitting = (trial for trial in trials if _origin(trial) not in stale and trial.run_id not in seen)
    return [trial for trial in fitting if not begun_on or trial.served_model in (None, *begun_on)]


def _since_the_last_change(trials: list[Trial]) -> list[Trial]:
    """A suite run joins the earlier ones, unless it differs from them beyond chance. Then it replaces them."""
    kept: list[Trial] = []
    for _, group in groupby(trials, _origin):
        later = list(group)
        kept = later if any(_differs(kept, later, arm) for arm in {trial.arm for trial in later}) else kept + later
    return kept


def _differs(earlier: list[Trial], later: list[Trial], arm: str) -> bool:
    scores: defaultdict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for side, trials in enumerate((earlier, later)):
        for trial in trials:
            if trial.arm == arm and trial.score is not None:
                scores[trial.case][side].append(trial.score)
    strata = [(moments(before), moments(after)) for before, after in scores.values() if before and after]
    return bool(strata) and abs(difference(strata).z) >= HIGHEST_Z - TOLERANCE


def _at_todays_price(trial: Trial, prices: Mapping[str, Price]) -> Trial:
    """Prices a stored trial again, or a change of prices would pass for a saving."""
    models = (trial.served_model, trial.model)
    if trial.usage is None or trial.cost_source == "recorded":
        return trial
    if trial.cost_source != "configured" and not any(model in prices for model in models):
        return trial
    cost = price(trial.usage, models, prices)
    return replace(trial, cost_usd=cost.usd if cost else None, cost_source=cost.source if cost else "unknown")


async def cache_for(client: Client, comparison: Comparison, counted: Collection[Trial]) -> TrialCache:
    conditions = tuple(task.template.conditions for task in comparison.tasks.values())
    return TrialCache(comparison, await client.ask(FindTrials(conditions, time.time() - MAX_AGE_SECONDS)), counted)


async def keep_from_reuse(client: Client, plan: SkillPlan, trials: Sequence[Trial], report: SkillReport) -> None:
    """No key knows of a server's context or its chat template. So trials that those may have failed lose their key."""
    spoiled = set[int]()
    for (index, pair, own), result in zip(pairs_with_trials(plan, trials), report.results, strict=True):
        if result.doubt in OF_THE_SET_UP or (pair.has_own_endpoint and any(t.outcome == "overflow" for t in own)):
            spoiled.add(index)
    if spoiled:
        await client.ask(SaveTrials(tuple(replace(t, conditions="") for t in trials if t.measurement in spoiled)))


async def name_earlier_verdicts(client: Client, report: SkillReport) -> None:
    """Notes today's earlier verdicts on each result, so that one lucky run cannot pass for the only one."""
    earlier = defaultdict(list)
    for past in await client.ask(GetPastResults(report.suite_run_id, MAX_EARLIER_VERDICTS)):
        result = past.result
        if past.started_at > report.started_at - MAX_AGE_SECONDS and result.runs and result.verdict != "partial":
            key = result.skill, result.skill_version, result.base_version, result.target
            scope = " on chosen cases" if result.cases_left_out else ""
            earlier[key].append(f"{result.verdict}{scope} ({past.suite_run_id[:8]})")
    for result in report.results:
        verdicts = earlier[result.skill, result.skill_version, result.base_version, result.target]
        if len(verdicts) > 1 or (verdicts and result.runs):
            result.notes.append(f"Earlier verdicts on this version today: {', '.join(reversed(verdicts))}.")
