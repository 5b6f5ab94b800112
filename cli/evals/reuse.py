"""Earlier trials that a measurement can count instead of paying for them again."""

import time
from collections import deque
from collections.abc import Iterable

import msgspec

from cli.evals.tasks import Measurement
from cli.session import Session
from protocol.messages.history import FindTrials
from protocol.records import Trial

MAX_AGE_SECONDS = 24 * 3600


class Pool:
    """Hands trials out in the order of their rounds, so that running again retraces the steps to the same verdict."""

    def __init__(self, measurement: Measurement, stored: Iterable[Trial] = (), counted: Iterable[Trial] = ()) -> None:
        self._templates = {key: task.request.trial for key, task in measurement.tasks.items()}
        self._queues: dict[tuple[str, str], deque[Trial]] = {key: deque() for key in self._templates}
        keys = {(t.conditions, t.grading, t.case_version): key for key, t in self._templates.items()}
        seen = {trial.run_id for trial in counted}
        matching = [(key, t) for t in stored if (key := keys.get((t.conditions, t.grading, t.case_version)))]
        served = (trial for _, trial in matching if trial.served_model)
        newest = max(served, key=lambda trial: trial.started_at, default=None)
        self.served_model = newest and newest.served_model
        # A run that was stopped before the model answered names no model. It goes with the rest of its suite run.
        stale = {t.suite_run_id for _, t in matching if t.served_model not in (None, self.served_model)}
        current = {t.suite_run_id for _, t in matching if t.served_model and t.served_model == self.served_model}
        for key, trial in matching:
            fits = trial.suite_run_id in current or trial.suite_run_id not in stale
            if fits and trial.run_id not in seen:
                seen.add(trial.run_id)
                self._queues[key].append(trial)
        self._known_models = {t.served_model for queue in self._queues.values() for t in queue} - {None}

    def available(self, case: str, arm: str) -> int:
        return len(self._queues[case, arm])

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


async def stored_pool(session: Session, measurement: Measurement, counted: Iterable[Trial] = ()) -> Pool:
    conditions = tuple(task.request.trial.conditions for task in measurement.tasks.values())
    stored = await session.ask(FindTrials(conditions, time.time() - MAX_AGE_SECONDS))
    return Pool(measurement, stored, counted)
