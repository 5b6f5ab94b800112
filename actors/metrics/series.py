"""The text of /metrics. What is unknown has no sample: it is never shown as 0."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import msgspec
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from actors.store.counters import Series, stored_totals
from actors.store.latest_results import LatestResult
from protocol.messages.control import ActorStatus
from protocol.messages.efficacy import Stratum, results_by_exposure
from protocol.messages.operations import UtilityStatus
from protocol.reports.skills import ArmSummary

Labels = tuple[str, ...]

_ARM = "repo skill arm adapter model"

# By the name that each is kept under.
_COUNTERS = {
    "trials": ("skill_eval_trials", f"{_ARM} outcome", "Agent runs that skill evals started."),
    "tokens": ("skill_eval_tokens", f"{_ARM} direction", "Tokens of those runs. Input includes cached input."),
    "cost": ("skill_eval_cost_usd", _ARM, "Known cost of those runs and of their judge calls."),
    "loads": ("skill_loads", "repo skill harness", "Everyday runs that loaded the skill."),
    "outcomes": ("skill_run_outcomes", "repo skill exposure outcome", "Everyday runs, by their exposure to the skill."),
    "degraded": ("skill_search_degraded", "reason", "Searches, and batches of skills, that went without embeddings."),
    "requests": ("model_api_requests", "endpoint outcome", "The daemon's requests to the model API."),
    "utility_cost": ("utility_cost_usd", "use", "Known cost of the daemon's model calls."),
    "utility_tokens": ("utility_tokens", "use", "Tokens of the daemon's model calls."),
    "discarded": ("utility_replies_discarded", "use", "Replies that were outside their schema."),
    "restarts": ("actor_restarts", "actor", "Restarts of each actor."),
    "windows": ("eval_schedule_windows", "outcome", "Times on the schedule, by what became of them."),
    "dropped": ("backlog_dropped", "queue", "Descriptions and traces that were given up."),
}
_GAUGES = {
    "skill_eval_pass_rate": (_ARM, "Share of trials that passed, in the latest decided suite run."),
    "skill_eval_score_mean": (_ARM, "Mean score, in the latest decided suite run."),
    "skill_eval_delta": ("repo skill adapter model", "Mean score with the skill minus that without it."),
    "skill_eval_regressed": ("repo skill target", "1 while the skill's latest result is worse than its earlier ones."),
    "skill_recent_runs": ("repo skill exposure outcome", "Everyday runs of the last 30 days, as they now stand."),
    "actor_up": ("actor", "1 while the actor runs."),
    "model_api_down": ("actor", "1 while the actor serves fallbacks and probes the model API."),
    "utility_daily_cost_usd": ("", "Known cost of the daemon's model calls since midnight."),
    "utility_daily_ceiling_usd": ("", "The most that they may cost in a day."),
    "utility_held_back": ("", "1 while the daily ceiling refuses some of them."),
    "config_valid": ("", "0 while the config file does not load, and an older one is in force."),
    "eval_schedule_ok": ("", "1 if the latest time on the schedule ended in verdicts."),
}


@dataclass(frozen=True)
class Readings:
    stored_counters: list[tuple[str, str, float]]
    live_counters: Mapping[Series, float]
    latest_results: list[bytes]
    actors: list[ActorStatus]
    utility: UtilityStatus | None
    ceiling_usd: float
    config_valid: bool
    schedule_ok: bool | None
    held_at_zero: frozenset[Series] = frozenset()
    strata: Sequence[Stratum] = ()
    max_skills: int = 0

    def totals(self) -> dict[Series, float]:
        stored = stored_totals(self.stored_counters)
        return stored | {series: stored.get(series, 0) + count for series, count in self.live_counters.items()}

    def collect(self) -> Iterator[Metric]:
        counters = {
            key: CounterMetricFamily(f"harness_{name}", text, labels=labels.split())
            for key, (name, labels, text) in _COUNTERS.items()
        }
        totals = self.totals() | dict.fromkeys(self.held_at_zero, 0)
        totals |= {("restarts", (actor.name,)): actor.restarts for actor in self.actors}
        for (key, labels), value in totals.items():
            counters[key].add_metric(labels, value)
        gauges = {
            name: GaugeMetricFamily(f"harness_{name}", text, labels=labels.split())
            for name, (labels, text) in _GAUGES.items()
        }
        latest_results = [msgspec.json.decode(entry, type=LatestResult) for entry in self.latest_results]
        for name, labels, value in (*_skill_gauges(latest_results), *self._recent_runs(), *self._daemon_gauges()):
            gauges[name].add_metric(labels, value)
        yield from (*counters.values(), *gauges.values(), *ProcessCollector(registry=None).collect())

    def _recent_runs(self) -> Iterator[tuple[str, Labels, float]]:
        """A gauge, since a session's outcome changes as it goes on, and a counter can take nothing back."""
        met = Counter[str]()
        for stratum in self.strata:
            for groups in (stratum.loaded, stratum.shown):
                met.update({skill: group.runs for skill, group in groups.items()})
        served = ("/".join(labels[:2]) for name, labels in self.live_counters if name == "loads")
        met.update(dict.fromkeys(served, 0))
        for skill_id, _ in met.most_common(self.max_skills):
            repo, _, skill = skill_id.rpartition("/")
            for exposure, results in results_by_exposure(self.strata, skill_id).items():
                for outcome, runs in msgspec.structs.asdict(results).items():
                    yield "skill_recent_runs", (repo, skill, exposure, outcome), runs

    def _daemon_gauges(self) -> Iterator[tuple[str, Labels, float]]:
        yield from (("actor_up", (actor.name,), actor.state == "running") for actor in self.actors)
        yield "config_valid", (), self.config_valid
        yield "utility_daily_ceiling_usd", (), self.ceiling_usd
        if self.utility:
            yield from (("model_api_down", (name,), name in self.utility.down) for name in ("embeddings", "describer"))
            yield "utility_held_back", (), self.utility.held_back is not None
            if self.utility.usd_today or not self.utility.unpriced:
                yield "utility_daily_cost_usd", (), self.utility.usd_today
        if self.schedule_ok is not None:
            yield "eval_schedule_ok", (), self.schedule_ok


def render(snapshot: Readings) -> bytes:
    return generate_latest(snapshot)


def _skill_gauges(latest_results: Iterable[LatestResult]) -> Iterator[tuple[str, Labels, float]]:
    """They come oldest first. Skills under `__other__` are pooled, as are targets that share their labels."""
    latest: dict[tuple[str | None, ...], list[LatestResult]] = {}
    worse: defaultdict[Labels, bool] = defaultdict(bool)
    for entry in latest_results:
        result = entry.result
        key = (result.repo, result.skill, result.adapter, result.model)
        latest[key] = [*(s for s in latest.get(key, ()) if s.suite_run_id == entry.suite_run_id), entry]
        worse[*entry.labels[:2], entry.target_label] |= entry.is_worse()
    arms: defaultdict[Labels, list[ArmSummary]] = defaultdict(list)
    deltas: defaultdict[Labels, list[float]] = defaultdict(list)
    for entry in (entry for together in latest.values() for entry in together):
        repo, skill, adapter, model = entry.labels
        for case in entry.result.cases:
            for name, arm in (("with", case.with_skill), ("without", case.without)):
                if arm and arm.trials:
                    arms[repo, skill, name, adapter, model].append(arm)
        if entry.result.delta is not None:
            deltas[entry.labels].append(entry.result.delta)
    for labels, pooled in arms.items():
        trials = sum(arm.trials for arm in pooled)
        yield "skill_eval_pass_rate", labels, sum(arm.passed for arm in pooled) / trials
        yield "skill_eval_score_mean", labels, round(sum(arm.points for arm in pooled) / trials, 12)
    yield from (("skill_eval_delta", labels, fmean(values)) for labels, values in deltas.items())
    yield from (("skill_eval_regressed", labels, flag) for labels, flag in worse.items())
