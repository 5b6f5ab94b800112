"""A skill's versions, from the stored trials of every kind of run. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from cli.subjects.finder import NONE
from cli.subjects.sections import WITHOUT_SECTION
from cli.verdicts.plan import WITHOUT
from protocol.messages.history import PastVerdict, SkillRun
from protocol.records import Record, SuiteRun, Trial, known_spend

TWIN = "twin of "  # Starts the name of a case that a search wrote for its proof, and that is in no suite.


class Commit(NamedTuple):
    id: str
    subject: str


class Version(Record, frozen=True, kw_only=True):
    """One version on one model."""

    skill_version: str
    commit: str | None
    note: str | None
    started_at: float
    adapter: str
    model: str | None
    score: float | None  # Each case that it ran counts equally.
    cases: int
    trials: int
    load_rate: float | None
    tokens: float | None  # In a mean trial.
    verdict: str | None  # The latest.
    cost_usd: float | None  # With its controls and its judge.
    known_cost_usd: float


def has_the_skill(trial: Trial) -> bool:
    return trial.arm not in (WITHOUT, "base-without") and trial.arm.partition(" on ")[0] != NONE


def own_trials(runs: Sequence[SkillRun]) -> list[Trial]:
    """The scored trials of versions that the author wrote, each once. The version that was run last comes last."""
    latest: dict[str, Trial] = {}
    for run in (run for run in runs if not run.suite_run.parent):
        tested = {verdict.skill_version for verdict in run.verdicts}
        for trial in sorted(run.trials, key=lambda trial: trial.skill_version in tested):  # After its base.
            if trial.score is not None and has_the_skill(trial) and not trial.arm.startswith(WITHOUT_SECTION):
                latest.pop(trial.run_id, None)
                latest[trial.run_id] = trial
    return list(latest.values())


def with_proofs(runs: Sequence[SkillRun], searches: Sequence[SuiteRun]) -> list[SkillRun]:
    """Gives a search's `better` to the version that it proved, which is the one of its last step."""
    last_steps = {run.suite_run.parent: place for place, run in enumerate(runs)}
    found = list(runs)
    for search in searches:
        if search.verdict == "better" and (place := last_steps.get(search.suite_run_id)) is not None:
            trial = runs[place].trials[0]
            proved = PastVerdict(
                skill_version=trial.skill_version, target=trial.target, verdict="better", cases_left_out=0
            )
            found[place] = replace(runs[place], verdicts=[proved])
    return found


def editors_usd(runs: Sequence[SkillRun], searches: Sequence[SuiteRun]) -> float:
    """What the searches paid for edits and twins, as far as it is known. Those runs are of no version."""
    for_trials = defaultdict[str | None, float](float)
    for run in runs:
        for_trials[run.suite_run.parent] += known_spend(run.trials)
    own = (search for search in searches if search.suite_run_id in for_trials)
    return round(sum(max(0, (search.cost_usd or 0) - for_trials[search.suite_run_id]) for search in own), 10)


def versions(runs: Sequence[SkillRun], commits: Mapping[str, Commit]) -> list[Version]:
    """Oldest first. `commits` has the first commit of each version that git has."""
    groups = defaultdict[tuple[str, str, str | None], list[tuple[SkillRun, Trial]]](list)
    for run in runs:
        tested = {verdict.skill_version for verdict in run.verdicts}
        for trial in sorted(run.trials, key=lambda trial: trial.skill_version in tested):
            groups[trial.skill_version, trial.adapter, trial.model].append((run, trial))
    return [_version(group, commits.get(version)) for (version, _, _), group in groups.items()]


def _version(group: Sequence[tuple[SkillRun, Trial]], commit: Commit | None) -> Version:
    trials = [trial for _, trial in group]
    scored = list({t.run_id: t for t in trials if t.score is not None and has_the_skill(t)}.values())
    scored, scores = [trial for trial in scored if not trial.case.startswith(TWIN)], defaultdict(list)
    for trial in [trial for trial in scored if not _only_tests_loading(trial)] or scored:
        scores[trial.case].append(trial.score or 0)
    loads = [trial.skill_loaded for trial in scored if trial.skill_loaded is not None and not _must_not_load(trial)]
    tokens = [trial.tokens for trial in scored if trial.tokens is not None and trial.case in scores]
    notes = list(dict.fromkeys(_notes(group))) or ([commit.subject] if commit else [])
    verdicts = [
        found.verdict + " on chosen cases" * bool(found.cases_left_out)
        for run, trial in group
        for found in run.verdicts
        if (found.skill_version, found.target) == (trial.skill_version, trial.target)
    ]
    paid = [trial for trial in trials if not trial.reused_from and (trial.score is not None or trial.turns)]
    return Version(
        skill_version=trials[0].skill_version,
        commit=commit and commit.id,
        note="; ".join(notes) or None,
        started_at=group[0][0].suite_run.started_at,
        adapter=trials[0].adapter,
        model=trials[0].model or next((trial.served_model for trial in reversed(trials) if trial.served_model), None),
        score=fmean(map(fmean, scores.values())) if scores else None,
        cases=len(scores),
        trials=len(scored),
        load_rate=fmean(loads) if loads else None,
        tokens=fmean(tokens) if tokens else None,
        verdict=max(reversed(verdicts), key=lambda verdict: not verdict.startswith("partial"), default=None),
        cost_usd=None if any(None in (t.cost_usd, t.judge_cost_usd) for t in paid) else known_spend(trials),
        known_cost_usd=known_spend(trials),
    )


def _notes(group: Sequence[tuple[SkillRun, Trial]]) -> Iterator[str]:
    for run, trial in group:
        if note := trial.arm if trial.arm.startswith(WITHOUT_SECTION) else run.suite_run.note:
            yield note


def _only_tests_loading(trial: Trial) -> bool:
    return bool(trial.graders) and not any(grade.counted for grade in trial.graders)


def _must_not_load(trial: Trial) -> bool:
    return any(grade.type == "skill_loaded" and grade.passed != trial.skill_loaded for grade in trial.graders)
