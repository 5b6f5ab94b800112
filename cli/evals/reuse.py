"""Earlier trials that a measurement can count instead of paying for them again."""

import time
from collections import deque
from collections.abc import Collection, Iterable
from itertools import groupby

import msgspec

from cli.evals.tasks import Measurement
from cli.session import Session
from protocol.messages.history import FindTrials
from protocol.records import Trial

MAX_AGE_SECONDS = 24 * 3600


class Pool:
    """Hands out the newest suite run's trials first, round by round, so that running again retraces its verdict."""

    def __init__(self, measurement: Measurement, stored: Iterable[Trial] = (), counted: Collection[Trial] = ()) -> None:
        self._templates = {key: task.request.trial for key, task in measurement.tasks.items()}
        self._queues: dict[tuple[str, str], deque[Trial]] = {key: deque() for key in self._templates}
        keys = {(t.conditions, t.grading, t.case_version): key for key, t in self._templates.items()}
        seen = {trial.run_id for trial in counted}
        begun_on = {trial.served_model for trial in counted if trial.score is not None} - {None}
        suite_runs = [list(trials) for _, trials in groupby(stored, lambda trial: trial.suite_run_id)]
        in_order = (trial for trials in reversed(suite_runs) for trial in trials)
        matching = [(key, t) for t in in_order if (key := keys.get((t.conditions, t.grading, t.case_version)))]
        graded = {trial.run_id for _, trial in matching if not trial.ungraded}
        matching = [(key, trial) for key, trial in matching if not (trial.ungraded and trial.run_id in graded)]
        served = (trial for _, trial in matching if trial.served_model)
        newest = max(served, key=lambda trial: trial.started_at, default=None)
        model = newest and newest.served_model
        # A run that was stopped before the model answered names no model. It goes with the rest of its suite run.
        stale = {t.suite_run_id for _, t in matching if t.served_model not in (None, model)}
        current = {t.suite_run_id for _, t in matching if t.served_model and t.served_model == model}
        for key, trial in matching:
            fits = trial.suite_run_id in current or trial.suite_run_id not in stale
            if fits and trial.run_id not in seen and (not begun_on or trial.served_model in (None, *begun_on)):
                seen.add(trial.run_id)
                self._queues[key].append(trial)
        self._known_models = {t.served_model for queue in self._queues.values() for t in queue} - {None}

    def take(self, case: str, arm: str, number: int) -> Trial | None:
        if not self._queues[case, arm]:
            return None
        stored, now = self._queues[case, arm].popleft(), self._templates[case, arm]
        labels = ("suite_run_id", "measurement", "repo", "skill", "skill_version", "arm", "target")
        return msgspec.structs.replace(
            stored,
            **{name: getattr(now, name) for name in labels},
            trial=number,
            attempt=1,
            reused_from=stored.reused_from or stored.suite_run_id,
            judge_cost_usd=0.0,
        )

    def is_outdated_by(self, fresh: Trial) -> bool:
        """Whether a new run was served by another model than the stored ones."""
        return bool(fresh.served_model and self._known_models and fresh.served_model not in self._known_models)


async def pool_for(session: Session, measurement: Measurement, counted: Collection[Trial], *, fresh: bool) -> Pool:
    if fresh:
        return Pool(measurement)
    conditions = tuple(task.request.trial.conditions for task in measurement.tasks.values())
    stored = await session.ask(FindTrials(conditions, time.time() - MAX_AGE_SECONDS))
    return Pool(measurement, stored, counted)
