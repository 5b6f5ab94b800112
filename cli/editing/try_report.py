"""What a try shows: each check as before and now. No I/O."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from cli.editing.history import own_trials
from cli.editing.rounds import TRIALS_A_CASE, CheckChange, changes
from cli.reports.summary import Grid, ReportSection, Summary
from cli.reports.text import agent_of, move_line, passes, runs_and_cost
from cli.text import moment, one_line, plural
from cli.verdicts.exposure import description_cut, never_shown, record_notes
from cli.verdicts.plan import ComparisonPlan
from protocol.messages.history import SkillRun
from protocol.records import Record, Trial
from protocol.reports.skills import Move, Tried

MOST_REASONS = 10
MAX_REASON_CHARS = 300


class TryReport(Record, frozen=True, kw_only=True):
    schema: int = 1
    suite_run_id: str
    started_at: float
    skill: str
    skill_version: str
    target: str
    agent: str = ""  # With its version and model.
    note: str
    stopped: str | None  # Why it did not run to its end.
    runs: int
    cost_usd: float | None
    moved: list[Move]
    checks: list[CheckChange]
    not_run: list[str]  # Cases.
    notes: list[str]


def comparable(runs: Sequence[SkillRun], cases: Mapping[str, str], agent: tuple[str, str, str | None]) -> list[Trial]:
    """The stored trials of these versions of the cases, on the same model. `agent` is a target, adapter and model."""
    target, adapter, model = agent
    return [
        trial
        for trial in own_trials(runs)
        if (trial.case_version, trial.adapter, trial.model) == (cases.get(trial.case), adapter, model)
        and (adapter != "jsonl" or trial.target == target)  # Any program can be behind that adapter.
    ]


def try_report(tried: Tried, note: str, plan: ComparisonPlan, earlier: Sequence[SkillRun]) -> TryReport:
    cases, scored = {case.name: case.version for case in plan.cases}, [t for t in tried.trials if t.score is not None]
    stored = comparable(earlier, cases, (plan.target, plan.adapter, plan.model))
    checks = changes({case.name: case.checks for case in plan.cases}, stored, scored)
    return TryReport(
        suite_run_id=tried.suite_run_id,
        started_at=tried.started_at,
        skill=plan.skill,
        skill_version=plan.skill_version,
        target=plan.target,
        agent=agent_of(scored),
        note=note,
        stopped=tried.reason or None,
        runs=len(tried.trials),
        cost_usd=tried.cost_usd,
        moved=[move for check in checks if (move := check.move)],
        checks=checks,
        not_run=[case for case in cases if all(trial.case != case for trial in scored)],
        notes=[*_loading(plan, scored), *record_notes(tried.trials)],
    )


def _loading(plan: ComparisonPlan, trials: Sequence[Trial]) -> Iterator[str]:
    unwanted = {case.name for case in plan.cases if case.should_trigger is False}
    loads = [trial.skill_loaded for trial in trials if trial.skill_loaded is not None and trial.case not in unwanted]
    if why := never_shown(plan, trials):
        yield f"T{why[1:]}."
    elif loads:
        advice = " Make its description say when to use it." if sum(loads) <= len(loads) / 2 else ""
        yield f"The skill was loaded in {sum(loads)} of {plural(len(loads), 'trial')} meant for it.{advice}"
    if cut := description_cut(plan, trials):
        yield cut


def try_summary(report: TryReport) -> Summary:
    ways, failing = Counter(move.direction for move in report.moved), [each for each in report.checks if each.run_id]
    if ways:
        reason = " and ".join(f"{plural(count, 'check')} {way}" for way, count in ways.items())
    elif any(check.before for check in report.checks):
        reason = "no check is seen to move"
    else:
        reason = f"a first look, in which {len(failing)} of {plural(len(report.checks), 'check')} failed"
    verdict, reason = ("partial", report.stopped) if report.stopped else ("done", reason)
    rows = [(each.case, each.check, passes(each.before), passes(each.now), _status(each)) for each in report.checks]
    section = ReportSection(
        f"{report.skill} on {report.target}",
        verdict,
        reason,
        [Grid(("case", "check", "before", "now", "change"), rows)],
        [*_reasons(failing), *_scope(report), *report.notes],
        findings=[move_line(move) for move in report.moved],
    )
    closing = f"{runs_and_cost(report.runs, report.agent, report.cost_usd)} A try gives no verdict."
    return Summary(report.suite_run_id, report.started_at, verdict, reason, [section], [closing])


def _status(check: CheckChange) -> str:
    return move.direction if (move := check.move) else check.why_not_compared or ""


def _reasons(failing: Sequence[CheckChange]) -> Iterator[str]:
    for check in sorted(failing, key=lambda check: check.now.passed / check.now.trials)[:MOST_REASONS]:
        said = one_line(check.reason or "it gave no reason", MAX_REASON_CHARS)
        yield f'{check.case} fails "{one_line(check.check)}": {said} (harness runs {(check.run_id or "")[:8]})'
    if len(failing) > MOST_REASONS:
        yield f"--json has the reasons for {plural(len(failing) - MOST_REASONS, 'more check')}."


def _scope(report: TryReport) -> Iterator[str]:
    dates: dict[str, dict[str, float]] = {}
    for check in report.checks:
        if check.before_version and check.before_at is not None:
            dates.setdefault(check.before_version, {})[check.case] = check.before_at
    for version, cases in dates.items():
        which = f" of {', '.join(cases)}" if len(dates) > 1 else ""
        yield f"The earlier trials{which} are of version {version[:8]}, from {moment(max(cases.values()))}."
    if few := [c.case for c in report.checks if c.before and not c.move and c.now.trials < TRIALS_A_CASE]:
        yield f"So few trials can miss a move in: {', '.join(dict.fromkeys(few))}."
    if report.not_run:
        yield f"Not run: {one_line(', '.join(report.not_run), 1000)}. Choose with --case NAME."
