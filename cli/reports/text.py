"""A skill eval's report in words and tables. Every form of it uses these."""

from collections.abc import Iterator, Sequence

from cli.grading.labels.calibration import wording
from cli.reports.gaps import compared, deciding
from cli.terminal import show, show_table
from cli.text import duration, money, one_line, plural, utc
from cli.verdicts import footprint
from protocol.records import Trial
from protocol.reports import WORST_FIRST, Interval
from protocol.reports.skills import ArmReport, CaseReport, CheckCount, CheckTally, Move, Result, SkillReport

CASE_COLUMNS = ("case", "arm", "passed", "95% CI", "score", "delta", "turns", "tokens", "cost", "time")
OVERVIEW_COLUMNS = ("verdict", "skill", "target", "delta", "loaded", "tokens", "why")
MOST_PROMPTS = 10  # Of those missed, and of those wrongly taken.


def subject(result: Result) -> str:
    name = f"{result.tested} against {result.control}" if result.compared else result.skill
    return f"{name} on {result.target}"


def title(result: Result) -> str:
    return subject(result) + (f" ({result.model})" if result.model else "")


def in_arm(result: Result, key: str) -> str:
    """As in "the score with the skill"."""
    if result.compared:
        name = result.arm_name(key)
        return name if result.compared.section and key == "with" else f"with {name}"
    if result.control_key == "base":
        return "with this version" if key == "with" else "at the base"
    return "with the skill" if key == "with" else "without it"


def case_rows(result: Result) -> list[list[str]]:
    rows = []
    for case in result.cases:
        for name, arm in case.arms().items():
            first = name == "with"
            rows.append(
                [case.case if first else "", result.arm_name(name), *_arm_cells(arm, _gain(case) if first else "")]
            )
    return rows


def _gain(case: CaseReport) -> str:
    """Against what the gate compares with."""
    if case.base and case.base.score_mean is not None and case.with_skill.score_mean is not None:
        return f"{case.with_skill.score_mean - case.base.score_mean:+.2f} on base"
    return "" if case.delta is None else f"{case.delta:+.2f}"


def check_rows(result: Result) -> list[list[str]]:
    """With one check a case, they would only repeat the cases' own counts."""
    if len(result.checks) <= len(result.cases):
        return []
    return [
        [check.case, check.check + " (not scored)" * (not check.counted), *map(passes, _check_arms(result, check))]
        for check in result.checks
    ]


def passes(count: CheckCount | None) -> str:
    return f"{count.passed}/{count.trials}" if count else "-"


def move_line(move: Move) -> str:
    check = one_line(move.check, 200)
    return f'In {move.case}, "{check}" {move.direction} from {passes(move.before)} to {passes(move.now)}.'


def check_columns(result: Result) -> tuple[str, ...]:
    return "case", "check", result.tested, result.control


def _check_arms(result: Result, check: CheckTally) -> tuple[CheckCount | None, ...]:
    return check.with_skill, check.arms().get(result.control_key)


def worst_first(results: Sequence[Result]) -> list[Result]:
    """One that got no trial says least, so it comes after those that did not pass."""

    def rank(result: Result) -> tuple[bool, bool, int, float]:
        has_run = bool(result.runs or result.reused)
        return result.verdict == "pass", not has_run, WORST_FIRST.index(result.verdict), deciding(result).value or 0

    return sorted(results, key=rank)


def overview_rows(report: SkillReport) -> list[list[str]]:
    return [
        [
            result.verdict.upper(),
            result.skill,
            result.target,
            _in_brief(result),
            figure(result.load_rate, ".0%"),
            figure(result.token_change, "+.0%"),
            leading_cause(result),
        ]
        for result in worst_first(report.results)
    ]


def leading_cause(result: Result) -> str:
    """With what only the tested arm did beyond the workspace, which a pass must not hide."""
    causes = [finding.message for finding in result.findings if finding.kind != footprint.KIND]
    deeds = [finding.message for finding in result.findings if finding.kind == footprint.KIND]
    cause = causes[:1] or [result.reason + "." * bool(deeds)] * (result.verdict != "pass")
    return " ".join([*cause, *deeds])


def target_grid(report: SkillReport) -> tuple[list[str], list[list[str]]]:
    """A column for each target, and a row for each skill. It has no rows unless there are several targets."""
    targets = list(dict.fromkeys(result.target for result in report.results))
    skills: dict[tuple[str, str, str], dict[str, str]] = {}
    for result in worst_first(report.results) if len(targets) > 1 else ():
        cells = skills.setdefault((result.skill, result.repo, result.skill_version), {})
        cells[result.target] = f"{result.verdict} {_in_brief(result)}".removesuffix(" -")
    return ["skill", *targets], [[key[0], *(cells.get(t, "-") for t in targets)] for key, cells in skills.items()]


def _in_brief(result: Result) -> str:
    gap = deciding(result)
    if gap.value is None:
        return "-" if gap.now is None else f"scores {gap.now:.2f}"
    return f"{gap.value:+z.2f}" + (f" in {gap.case}" if gap.case else " on base" * (result.control_key == "base"))


def findings(result: Result) -> Iterator[str]:
    yield from map(move_line, result.compared.moved if result.compared else ())
    yield from (finding.message for finding in result.findings)
    if found := result.trigger:
        cases = {case.case: case for case in result.cases}
        for words, names in (("Missed", found.missed_in), ("Wrongly loaded", found.wrongly_loaded_in)):
            for name in names[:MOST_PROMPTS]:
                yield f"{words} in {name}" + (f': "{cases[name].prompt}"' if cases[name].prompt else ".")
            if rest := names[MOST_PROMPTS:]:
                yield f"{words} in {len(rest)} more: {', '.join(rest)}."


def summary_lines(result: Result) -> list[str]:
    gap, lines, cases = deciding(result), [], compared(result)
    if gap.value is not None:
        now, before = (in_arm(result, key) for key in ("with", result.control_key))
        where = f"In {gap.case}, the" if gap.case else "The"
        lines.append(f"{where} {gap.measure} is {gap.now:.2f} {now}, and {gap.before:.2f} {before}.")
    if result.control_key == "base":
        if result.change is not None:
            lines.append(f"Over all cases, the mean score changed by {result.change:+z.2f}.")
        elif gap.now is not None:
            rerun = sum(bool(case.base and case.base.trials) for case in cases)
            lines.append(
                f"Trials {in_arm(result, 'base')} are run only where they could show a fall: "
                f"here in {rerun} of {plural(len(cases), 'case')}."
            )
    elif result.delta is not None and result.delta_ci:
        line = f"Delta {result.delta:+.2f}; 95% interval {_span(result.delta_ci)} on these cases"
        lines.append(line + (f", {_span(result.clustered_ci)} on cases like them." if result.clustered_ci else "."))
    runs = plural(result.runs, "agent run") + (f", and {result.reused} reused" if result.reused else "")
    lines.append(f"{runs}.{_loads(result)}")
    if found := result.trigger:
        gating = (
            "" if found.gates or result.delta is None else " (it gates nothing without --min-recall or --min-precision)"
        )
        lines.append(f"Triggering: {found.verdict}{gating}: {found.reason}.")
    if result.footprint:
        lines.append(footprint.footprint_line(result.footprint, {k: in_arm(result, k) for k in result.footprint}))
    return [*lines, *result.notes]


def _loads(result: Result) -> str:
    """As in `load_rate`, the trials that should not load the skill are left out."""
    unwanted = result.trigger.wrongly_loaded + result.trigger.rightly_left if result.trigger else 0
    trials = sum(case.with_skill.trials for case in result.cases) - unwanted
    if result.load_rate is None or not trials:
        return ""
    meant = " meant for it" if unwanted else ""
    return f" The skill was loaded in {round(result.load_rate * trials)} of {plural(trials, 'trial')}{meant}."


def closing_lines(report: SkillReport) -> list[str]:
    lines = [f"Not measured: {item.skill} ({item.reason})" for item in report.not_measured]
    lines += ["The run cannot pass while a skill or its suite does not load."] * any(
        i.is_broken for i in report.not_measured
    )
    cost = money(report.cost_usd)
    if report.cost_usd is None and report.known_cost_usd:
        cost = f"at least {money(report.known_cost_usd)} (a part is unknown)"
    if report.judge:
        measured = {result.skill: result.judge_calibration for result in report.results}
        if not any(measured.values()):
            lines.append(f"Judge: {report.judge}, not calibrated.")
        else:
            lines += [
                f"Judge on {k}: {report.judge}, {wording(c) if c else 'not calibrated'}." for k, c in measured.items()
            ]
    return [*lines, measured_line(report), f"Cost: {cost}."]


def measured_line(report: SkillReport) -> str:
    """What a reader of a pasted result needs, to know what it holds for."""
    agents = (agent_in_words(r.adapter, r.agent_version, r.served_model or r.model) for r in report.results)
    return f"Run on {utc(report.started_at)}{', with ' * bool(report.results)}{'; '.join(dict.fromkeys(agents))}."


def agent_of(trials: Sequence[Trial]) -> str:
    return next((agent_in_words(t.adapter, t.agent_version, t.served_model or t.model) for t in trials), "")


def runs_and_cost(runs: int, agent: str, cost_usd: float | None) -> str:
    return f"{plural(runs, 'agent run')}{f', with {agent}' * bool(agent)}. Cost: {money(cost_usd)}."


def agent_in_words(adapter: str, version: str | None, model: str | None) -> str:
    return adapter + (f" {version}" if version else "") + (f" and the model {model}" if model else "")


def show_trials(report: SkillReport, trials: Sequence[Trial]) -> None:
    # A comparison's candidates are all in one measurement.
    titles = list(dict.fromkeys(each.target for each in report.comparisons)) or list(map(title, report.results))
    for number, name in enumerate(titles):
        own = sorted((t for t in trials if t.measurement == number), key=lambda t: (t.case, t.arm, t.trial, t.attempt))
        rows = [
            (
                t.run_id[:8],
                t.case,
                t.arm,
                t.trial,
                t.outcome,
                figure(t.score, ".2f"),
                t.tokens,
                why_not_passed(t),
            )
            for t in own
        ]
        show(f"\nTrials of {name}:")
        show_table(("run", "case", "arm", "trial", "outcome", "score", "tokens", "why not passed"), rows, "  ")


def why_not_passed(trial: Trial, limit: int = 80) -> str:
    failed = (f"{grade.type}: {grade.evidence}" for grade in trial.graders if grade.counted and grade.passed is False)
    return one_line(trial.reason or next(failed, ""), limit)


def _arm_cells(arm: ArmReport, delta: str) -> list[str]:
    return [
        f"{arm.passed}/{arm.trials}",
        f"{arm.pass_rate_ci[0]:.0%}-{arm.pass_rate_ci[1]:.0%}" if arm.pass_rate_ci else "-",
        figure(arm.score_mean, ".2f"),
        delta,
        figure(arm.turns.mean, ".1f"),
        figure(arm.tokens.mean, ",.0f"),
        "-" if arm.cost_usd.mean is None else money(arm.cost_usd.mean),
        duration(arm.wall_seconds.mean),
    ]


def figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _span(interval: Interval) -> str:
    return f"{interval[0]:+.2f} to {interval[1]:+.2f}"
